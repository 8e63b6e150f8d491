"""Under `framing: auto`, a model keeps the framing that its authors published."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import transformers as hf
from pydantic import TypeAdapter

from cvrunner.backbones.backbone import Backbone, BackboneOptions
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.sources.framing import CROP, WHOLE, Framing
from tests.backbones.encoders.hubs import save_timm
from tests.inputs.test_augment import smooth_picture
from tests.models.fits import cache_of

PICTURE = smooth_picture((300, 450))
THIN = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SQUARE = {"height": 224, "width": 224}
PROCESSORS = {
    "DINOv2's": (lambda: hf.BitImageProcessor(size={"shortest_edge": 256}, crop_size=SQUARE), CROP),
    "CLIP's": (lambda: hf.CLIPImageProcessor(), Framing("crop")),
    "ConvNeXt's": (lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875), CROP),
    "ViT's": (lambda: hf.ViTImageProcessor(), Framing("stretch")),
    "DeiT's": (lambda: hf.DeiTImageProcessor(), Framing("stretch", 0.875)),
}


def backbone_of(text, framing="auto", **options):
    return fetch(choose_backbone(str(text), BackboneOptions(**options)), 32, False, 0, framing)[0]


def scored(folder, framing):
    return cache_of(folder, [PICTURE], 224, framing).centre_crops([0], 224)[0]


@pytest.fixture
def vit(tmp_path):
    hf.ViTModel(hf.ViTConfig(**THIN, image_size=32, patch_size=8)).save_pretrained(tmp_path)
    return tmp_path


def test_a_model_of_timm_is_whole_unless_the_crop_is_asked_for():
    auto, whole, crop = (backbone_of("test_resnet", framing) for framing in ("auto", "whole", "crop"))
    assert (auto.framing, whole.framing, crop.framing) == (WHOLE, WHOLE, CROP)
    assert auto.key("fp32") == whole.key("fp32") != crop.key("fp32")
    stored = TypeAdapter(Backbone)
    assert stored.validate_json(stored.dump_json(whole)).key("fp32") == whole.key("fp32")


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_model_of_transformers_sees_what_its_processor_gives(vit, name):
    make, expected = PROCESSORS[name]
    (processor := make()).save_pretrained(vit)
    backbone = backbone_of(vit)
    assert (backbone.framing, backbone.framing_is_published) == (expected, True)
    theirs = processor(images=PICTURE, do_normalize=False, do_rescale=False, return_tensors="pt")["pixel_values"]
    assert np.abs(scored(vit, backbone.framing) - theirs[0].permute(1, 2, 0).float().numpy()).mean() < 1


def test_the_users_framing_overrides_a_published_one(vit):
    hf.CLIPImageProcessor().save_pretrained(vit)
    assert [backbone_of(vit, framing).framing for framing in ("whole", "crop")] == [WHOLE, CROP]
    assert backbone_of(vit, normalisation=([0.5], [0.5])).framing == Framing("crop")


def test_a_model_without_a_processor_or_whose_processor_crops_nothing_is_whole(vit):
    assert backbone_of(vit).framing == WHOLE
    hf.BitImageProcessor(do_center_crop=False).save_pretrained(vit)
    assert backbone_of(vit).framing == WHOLE


@pytest.mark.parametrize("settings", [{"crop_pct": 1.0}, {"crop_pct": 0.875, "crop_mode": "squash"}])
def test_a_folder_of_timm_sees_what_timms_transform_gives(tmp_path, settings):
    save_timm(tmp_path, "test_resnet", timm.create_model("test_resnet").state_dict(), **settings)
    theirs = timm.data.create_transform(224, interpolation="bilinear", normalize=False, **settings)(PICTURE)
    assert np.abs(scored(tmp_path, backbone_of(tmp_path).framing) - theirs.permute(1, 2, 0).float().numpy()).max() <= 1


def test_a_copy_of_timms_own_weights_is_whole(tmp_path):
    save_timm(tmp_path, "test_resnet", timm.create_model("test_resnet").state_dict(), tag="r160_in1k", crop_pct=0.95)
    assert backbone_of(tmp_path).framing == WHOLE


def test_a_short_name_keeps_its_authors_framing():
    choice = replace(choose_backbone("uni"), options=BackboneOptions({"depth": 1, "embed_dim": 16}))
    assert [fetch(choice, 32, False, 0, each)[0].framing for each in ("auto", "whole")] == [Framing("crop"), WHOLE]
