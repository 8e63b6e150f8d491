"""The augmentation of scans, and the networks that read them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cvrunner.backbones.networks import build, choose_backbone, fetch_volumetric
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.engine.worker import TRIAL_RECIPE as RECIPE
from cvrunner.inputs.volumes.augment import augment, draw
from cvrunner.plan.arms import scan_inputs

EXTENT = np.array([64.0, 64, 32])


def left_of_right(recipe, is_volume):
    """Returns for each of many augmented scans whether a mark at the patient's left has stayed there."""
    scans = torch.zeros(200, 8, 2, 16, 16)
    scans[..., 12:] = 1
    drawn = torch.from_numpy(draw(np.random.default_rng(0), len(scans), recipe, EXTENT, 1))
    moved = augment(scans, drawn, is_volume)
    assert torch.equal(moved[:, :, 0], moved[:, :, 1]) and not torch.equal(moved[0], moved[1])
    return (moved[..., 8:].sum((1, 2, 3, 4)) > moved[..., :8].sum((1, 2, 3, 4))).numpy()


@pytest.mark.parametrize("is_volume", [True, False])
def test_left_and_right_are_mirrored_only_if_asked(is_volume):
    def recipe(**given):
        (own,) = scan_inputs(Config(arms=[{"name": "a", "backbone": "monai:resnet10"} | given]))
        return replace(RECIPE, flip_probability=own.settings.flips[0], vertical_flip=own.settings.flips[1])

    assert left_of_right(recipe(), is_volume).all()
    assert 0.4 < left_of_right(recipe(horizontal_flip=True), is_volume).mean() < 0.6


def test_a_rotation_is_rigid_in_millimetres():
    rigid = replace(RECIPE, min_crop_area=1, flip_probability=0, rotation_degrees=40)
    linear = draw(np.random.default_rng(0), 20, rigid, EXTENT, 1)[:, :12].reshape(-1, 3, 4)[..., :3]
    in_millimetres = EXTENT[:, None] * linear / EXTENT
    assert in_millimetres @ in_millimetres.transpose(0, 2, 1) == pytest.approx(np.tile(np.eye(3), (20, 1, 1)), abs=1e-5)


def test_a_checkpoint_of_one_channel_loads_into_a_network_of_two(tmp_path):
    from monai.networks.nets import resnet10

    narrow = {"widen_factor": 0.125}
    theirs = resnet10(n_input_channels=1, conv1_t_stride=2, bias_downsample=False, num_classes=3, **narrow).eval()
    # MedicalNet's files come from DataParallel.
    state = {f"module.{key}": value for key, value in theirs.state_dict().items()}
    torch.save({"state_dict": state}, tmp_path / "medical.pth")
    options = Config(model_arguments=narrow).backbone_options
    choice = choose_backbone(f"monai:resnet10={tmp_path / 'medical.pth'}", options)
    ours = build(*fetch_volumetric(choice, (2, 8, 16, 16), 0)).eval()
    scan, theirs.fc = torch.rand(1, 1, 8, 16, 16), None
    torch.testing.assert_close(ours(scan.repeat(1, 2, 1, 1, 1)), theirs(scan))
    with pytest.raises(InputError, match=r"medical\.pth"):
        fetch_volumetric(choose_backbone(f"monai:resnet18={tmp_path / 'medical.pth'}", options), (2, 8, 16, 16), 0)


@pytest.mark.parametrize("shape", [(4, 4, 1), (2, 3, 3), (3, 1, 2), (4, 4, 4)])
def test_small_maps_get_the_right_gradients_in_bf16(shape):
    """These are the sizes of a network's last stages, at which torch's own gradients are wrong on some CPUs."""
    options = Config(model_arguments={"widen_factor": 0.125}).backbone_options
    network = build(*fetch_volumetric(choose_backbone("monai:resnet10", options), (1, 64, 64, 16), 0))
    for layer in (network.conv1, network.layer4[0].conv1, network.layer4[0].conv2):
        maps = torch.randn(6, layer.in_channels, *shape, generator=torch.Generator().manual_seed(0))
        plain = torch.nn.functional.conv3d(maps, layer.weight, None, layer.stride, layer.padding)
        (expected,) = torch.autograd.grad(plain.sum(), layer.weight)
        with torch.autocast("cpu", torch.bfloat16):
            (gradient,) = torch.autograd.grad(layer(maps).sum(), layer.weight)
        torch.testing.assert_close(gradient, expected)
