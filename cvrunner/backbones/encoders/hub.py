"""Finds a published model by its short name, in a repository of the Hugging Face hub, or in a folder like one."""

import json
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

from cvrunner.backbones.backbone import BackboneChoice, BackboneOptions
from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path
from cvrunner.sources.framing import Framing

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
CACHE_PREFIX = "models--"
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LAYER_SCALE = {"init_values": 1e-5}
SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
CENTRAL_SQUARE = Framing("crop")  # the short side is resized to the model's, so a square image is seen whole


@dataclass(frozen=True)
class Snapshot:
    location: str  # OWNER/NAME, or a folder's path
    revision: str | None = None
    is_local: bool = False

    @classmethod
    def of(cls, repository: str, folder: Path | None) -> "Snapshot":
        """Returns the folder's snapshot if there is one, or else that of `repository`, which may end in @REVISION."""
        if folder:
            return cls(str(folder.resolve()), is_local=True)
        location, _, revision = repository.partition("@")
        return cls(location, revision or None)

    @property
    def title(self) -> str:
        return folder_name(Path(self.location)) if self.is_local else self.location

    def file(self, name: str) -> Path:
        if not self.is_local:
            return Path(hf_hub_download(self.location, name, revision=self.revision))
        if not (file := Path(self.location, name)).is_file():
            raise FileNotFoundError(f"{self.location} has no {name}.")
        return file

    def config(self) -> dict:
        try:
            return json.loads(self.file(CONFIG).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The {CONFIG} of {self.title} is not JSON: {error}") from None

    def weights(self) -> Path:
        try:
            return self.file(WEIGHTS[0])
        except (EntryNotFoundError, FileNotFoundError):
            return self.file(WEIGHTS[1])


def snapshot_folder(text: str) -> Path | None:
    """Returns the folder that `text` names, if it holds a model. One of the hub's cache means its main revision."""
    folder = local_path(text)
    if folder.name.startswith(CACHE_PREFIX) and (main := folder / "refs" / "main").is_file():
        folder = folder / "snapshots" / main.read_text().strip()
    return folder if (folder / CONFIG).is_file() else None


def folder_name(folder: Path) -> str:
    """Returns a name for the tables. In the hub's cache that is the repository's, because the folder's is a commit."""
    folder = folder.resolve()
    repository = folder.parent.parent.name
    return repository.rpartition("--")[2] if repository.startswith(CACHE_PREFIX) else folder.name


def is_for_timm(config: dict) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def gated_model_advice(error: BaseException | None, repository: str) -> str | None:
    """Returns how to get access, if the hub refused it. The libraries wrap that refusal in errors of their own."""
    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if not error:
        return None
    return (
        f"{repository} is gated. Ask for access at https://huggingface.co/{repository}. Once you have it, run "
        "`hf auth login` on this machine, or set HF_TOKEN to a token that may read gated repositories."
    )


@dataclass(frozen=True)
class PublishedModel:
    """A foundation model, set up as its authors' instructions say."""

    repository: str
    architecture: str | None  # timm's; None for a model of transformers, whose repository describes it
    options: BackboneOptions
    image_size: int = 224
    framing: Framing = CENTRAL_SQUARE

    def choice(self, encoder: str, name: str) -> BackboneChoice:
        return BackboneChoice(
            encoder,
            name,
            self.architecture or self.repository,
            image_size=self.image_size,
            published=self.options,
            repository=self.repository,
            framing=self.framing,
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
