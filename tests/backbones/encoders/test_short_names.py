"""These models are gated, so random weights of the same layout stand in for them."""

import pytest
import timm
import torch
from timm.layers import SwiGLUPacked

from cvrunner.backbones.encoders.timm_models import Timm
from cvrunner.backbones.networks import build, choose_backbone
from tests.backbones.encoders.hubs import cached_repository, features, fetched, images, perturbed

SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
# As their authors build them: the repository, timm's architecture, and its arguments
INSTRUCTIONS = {
    "UNI": ("MahmoodLab/UNI", "vit_large_patch16_224", {"dynamic_img_size": True}),
    "UNI2-h": (
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        SWIGLU | {"num_heads": 24, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8},
    ),
    "Virchow2": (
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        SWIGLU | {"mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": ""},
    ),
    "H-optimus-0": ("bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2", {}),
}


@pytest.mark.parametrize(
    ("name", "millions"), [("uni", 303.4), ("uni2-h", 681.4), ("virchow2", 631.2), ("h-optimus-0", 1134.8)]
)
def test_the_whole_layout_has_the_published_number_of_parameters(name, millions):
    choice = choose_backbone(name)
    with torch.device("meta"):
        network = Timm().load(choice, choice.image_size, False).network
    assert round(sum(each.numel() for each in network.parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_short_name_gives_the_features_of_its_instructions(tmp_path, monkeypatch, name):
    repository, architecture, arguments = INSTRUCTIONS[name]
    thin = {"depth": 1, "embed_dim": 96}
    network = perturbed(
        timm.create_model(architecture, img_size=224, init_values=1e-5, num_classes=0, **arguments | thin)
    )
    torch.save(network.state_dict(), file := cached_repository(tmp_path, monkeypatch, repository) / "pytorch_model.bin")
    expected = network(images(224))
    if name == "Virchow2":
        expected = torch.cat([expected[:, 0], expected[:, 5:].mean(1)], dim=-1)
    backbone, weights = fetched(name, 224, arguments=thin)
    torch.testing.assert_close(build(backbone, weights).eval()(images(224)), expected)
    assert (backbone.mean[0], backbone.warnings) == (0.707223 if name == "H-optimus-0" else 0.485, [])
    for text in (f"{name}={file}", f"{name}={file.parent}", f"hf-hub:{repository}"):
        assert fetched(text, 224, arguments=thin)[0].key("fp32") == backbone.key("fp32")


@pytest.mark.parametrize(
    ("name", "repository", "patch", "size", "std"),
    [("phikon-v2", "owkin/phikon-v2", 16, 224, 0.229), ("rad-dino", "microsoft/rad-dino", 14, 518, 0.2583)],
)
def test_a_short_name_of_transformers_gives_its_class_token(tmp_path, monkeypatch, name, repository, patch, size, std):
    from transformers import Dinov2Config, Dinov2Model

    thin = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = perturbed(Dinov2Model(Dinov2Config(image_size=size, patch_size=patch, **thin)))
    model.save_pretrained(folder := cached_repository(tmp_path, monkeypatch, repository))
    assert choose_backbone(name).image_size == size
    torch.testing.assert_close(features(name, size), model(images(size)).last_hidden_state[:, 0])
    assert fetched(f"{name}={folder}", size)[0].std[0] == std
