import pytest
import timm
import torch
from safetensors.torch import load, save_file

from cvrunner.backbones.networks import build, choose_backbone, fetch
from cvrunner.core.errors import InputError


@pytest.mark.parametrize("spec", ["test_resnet={folder}/mine.pth", "{folder}/test_resnet.safetensors"])
def test_a_local_weights_file_is_loaded(tmp_path, spec):
    state = timm.create_model("test_resnet", num_classes=7).state_dict()
    torch.save({"state_dict": state}, tmp_path / "mine.pth")
    save_file(state, tmp_path / "test_resnet.safetensors")
    _, weights = fetch(choose_backbone(spec.format(folder=tmp_path)), 32, True, 0)
    assert all(torch.equal(value, state[key]) for key, value in load(weights).items())


def test_a_file_for_another_architecture_is_refused(tmp_path):
    save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="is for another architecture"):
        fetch(choose_backbone(f"test_resnet={tmp_path}/other.safetensors"), 32, True, 0)


def test_a_hub_name_gives_the_pretrained_weights_and_rebuilds_without_the_hub(real_data):
    """Downloads ResNet-18, so it runs only with the tests on real data."""
    named, _ = fetch(choose_backbone("resnet18.a1_in1k"), 64, True, 0)
    from_hub, weights = fetch(choose_backbone("hf-hub:timm/resnet18.a1_in1k"), 64, True, 1)
    assert named.digest == from_hub.digest != fetch(choose_backbone("resnet18.a1_in1k"), 64, False, 0)[0].digest
    assert build(from_hub, weights)(torch.zeros(2, 3, 64, 64)).shape == (2, 512)


def test_a_network_that_passes_a_parameter_to_a_layer_can_be_measured():
    backbone, _ = fetch(choose_backbone("pit_ti_224"), 64, False, 0)
    assert backbone.flops > backbone.parameters


@pytest.mark.parametrize("before", ["", "resnet18=", "resnet18.a1_in1k=", "uni=", "phikon-v2=", "hf:"])
@pytest.mark.parametrize("url", ["s3://bucket/resnet18.pth", "s3://bucket/model"])
def test_a_url_is_refused_as_weights_or_as_a_folder(before, url):
    with pytest.raises(InputError, match=f"^{url} is a URL"):
        choose_backbone(before + url)


@pytest.mark.parametrize("prefix", ["hf:", "hf-hub:"])
def test_a_name_on_the_hub_is_no_url(prefix):
    assert choose_backbone(f"{prefix}owner/name").repository == "owner/name"
