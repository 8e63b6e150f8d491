from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

from cvrunner.backbones.fuse_batch_norm import fuse_batch_norm
from cvrunner.backbones.networks import build, serialise
from cvrunner.inputs.images.dataset import embed
from tests.models.fits import small_fit


def with_statistics(network):
    torch.manual_seed(0)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1)
    return network.eval()


def norms_in(network):
    return sum(isinstance(each, nn.BatchNorm2d) for each in network.modules())


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet"])
def test_a_fused_network_gives_the_same_features_for_other_images(name):
    network, images = with_statistics(timm.create_model(name, num_classes=0)), torch.randn(4, 3, 32, 32)
    result = fuse_batch_norm(network, images[:1])
    assert norms_in(result) < norms_in(network) / 2
    torch.testing.assert_close(result(images[1:]), network(images[1:]), rtol=1e-4, atol=1e-4)


def test_a_network_that_fusing_would_change_is_left_alone():
    class Skip(nn.Sequential):
        def forward(self, images):
            return self[1](raw := self[0](images)) + raw

    network = with_statistics(Skip(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)))
    assert fuse_batch_norm(network, torch.randn(1, 3, 4, 4)) is network


def test_features_in_bf16_are_exactly_those_of_the_unfused_network(tmp_path):
    _, data = small_fit(tmp_path)
    network = with_statistics(build(data.backbone, None)).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        expected = data.predict(network, np.arange(8), torch.device("cpu"))
    backbone = replace(data.backbone, digest="with statistics")
    features = embed(backbone, "bf16", np.arange(8), data.pixels, serialise(network), False)
    np.testing.assert_array_equal(features, expected)
