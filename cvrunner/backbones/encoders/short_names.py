"""Lists foundation models under short names, and sets each up as its authors' instructions say."""

from dataclasses import dataclass

from cvrunner.backbones.backbone import BackboneChoice, BackboneOptions

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LAYER_SCALE = {"init_values": 1e-5}
SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}


@dataclass(frozen=True)
class PublishedModel:
    repository: str
    architecture: str | None  # timm's; None for a model of transformers, whose repository describes it
    options: BackboneOptions
    image_size: int = 224

    def choice(self, encoder: str, name: str) -> BackboneChoice:
        return BackboneChoice(
            encoder,
            name,
            self.architecture or self.repository,
            image_size=self.image_size,
            published=self.options,
            repository=self.repository,
        )


SHORT_NAMES = {
    "uni": PublishedModel(
        "MahmoodLab/UNI",
        "vit_large_patch16_224",
        BackboneOptions(LAYER_SCALE | {"dynamic_img_size": True}, "class_token", IMAGENET),
    ),
    "uni2-h": PublishedModel(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        BackboneOptions(
            LAYER_SCALE
            | SWIGLU
            | {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2}
            | {"reg_tokens": 8, "no_embed_class": True, "dynamic_img_size": True},
            "class_token",
            IMAGENET,
        ),
    ),
    "virchow2": PublishedModel(
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        BackboneOptions(
            LAYER_SCALE | SWIGLU | {"mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": "", "dynamic_img_size": True},
            "both",
            IMAGENET,
        ),
    ),
    "h-optimus-0": PublishedModel(
        "bioptimus/H-optimus-0",
        "vit_giant_patch14_reg4_dinov2",
        BackboneOptions(
            LAYER_SCALE | {"dynamic_img_size": False},
            "class_token",
            ([0.707223, 0.578729, 0.703617], [0.211883, 0.230117, 0.177517]),
        ),
    ),
    "phikon-v2": PublishedModel("owkin/phikon-v2", None, BackboneOptions({}, "class_token", IMAGENET)),
    "rad-dino": PublishedModel(
        "microsoft/rad-dino", None, BackboneOptions({}, "class_token", ([0.5307] * 3, [0.2583] * 3)), image_size=518
    ),
}


def find_published_model(name: str) -> PublishedModel | None:
    """Finds a model by its short name, or by its repository, under which it would otherwise be set up wrongly."""
    prefix, _, repository = name.lower().partition(":")
    if prefix in ("hf", "hf-hub", "hf_hub"):
        return next((each for each in SHORT_NAMES.values() if each.repository.lower() == repository), None)
    return SHORT_NAMES.get(name.lower())
