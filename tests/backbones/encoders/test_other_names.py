"""A checkpoint of the right network under other names gives the features of the network that was saved."""

import re

import pytest
import timm
import torch
from torch import nn
from torchvision import models

from cvrunner.backbones.encoders.torchvision_weights import TORCHVISION_NAMES, torchvision_name
from cvrunner.core.errors import InputError
from tests.backbones.encoders.hubs import features, fetched, images

slow = pytest.mark.slow


@torch.no_grad()
def trained(network):
    """Makes all scales, biases and statistics differ, so that no two tensors can be swapped unseen."""
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        if parameter.squeeze().ndim == 1:
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    network(torch.randn(4, 3, 80, 80, generator=generator))
    return network.eval()


def saved(folder, architecture, state, prefix=""):
    torch.save({prefix + key: value for key, value in state.items()}, folder / "mine.pt")
    return f"{architecture}={folder}/mine.pt"


@torch.no_grad()
def assert_gives(text, original, size=64, **options):
    torch.testing.assert_close(features(text, size, **options), original(images(size)).flatten(1), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def children():
    return list(trained(timm.create_model("test_resnet", num_classes=7)).children())


@pytest.mark.parametrize("prefix", ["", "backbone.", "module.encoder.0."])
@pytest.mark.parametrize("head", [[], [nn.Linear(96, 7)], [nn.Dropout(), nn.Linear(96, 9), nn.ReLU(), nn.Linear(9, 2)]])
def test_a_network_saved_from_its_children_loads_without_its_head(tmp_path, children, prefix, head):
    body = children[:-1]
    state = nn.Sequential(*body, *head).state_dict()
    assert_gives(saved(tmp_path, "test_resnet", state, prefix), nn.Sequential(*body))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda layers: [*layers[:3], *layers[4:8]], id="without its pooling layer"),
        pytest.param(lambda layers: layers[:7], id="without its last stage"),
        pytest.param(lambda layers: [*layers[:8], nn.Conv2d(96, 96, 1)], id="with another stage"),
    ],
)
def test_children_that_computed_something_else_are_refused(tmp_path, children, change):
    with pytest.raises(InputError, match="for another architecture"):
        fetched(saved(tmp_path, "test_resnet", nn.Sequential(*change(children)).state_dict(), "backbone."))


@slow
def test_a_resnet_50_as_radimagenet_saves_it_loads_and_is_no_other_resnet(tmp_path):
    backbone = nn.Sequential(*list(trained(models.resnet50()).children())[:9])
    assert_gives(text := saved(tmp_path, "resnet50", backbone.state_dict(), "backbone."), backbone)
    with pytest.raises(InputError, match="for another architecture"):
        fetched(text.replace("resnet50=", "resnet26=", 1))


@pytest.fixture(scope="module")
def densenet():
    return trained(models.densenet121())


DENSENET_LAYOUTS = {
    "before torch 0.4": lambda network: {
        "module.densenet121." + re.sub(r"(denselayer\d+\.(norm|conv))([12])", r"\1.\3", key): value
        for key, value in network.state_dict().items()
        if "num_batches_tracked" not in key
    },
    "its features in a Sequential": lambda network: nn.Sequential(network.features).state_dict(),
    "the children of its features": lambda network: nn.Sequential(*network.features.children()).state_dict(),
}


@slow
@pytest.mark.parametrize("layout", DENSENET_LAYOUTS)
def test_a_densenet_loads_under_other_names(tmp_path, densenet, layout):
    original = nn.Sequential(densenet.features, nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    assert_gives(saved(tmp_path, "densenet121", DENSENET_LAYOUTS[layout](densenet)), original)


@slow
@pytest.mark.parametrize(
    ("architecture", "make", "classifier"),
    [
        ("efficientnet_b0", models.efficientnet_b0, "classifier"),
        ("regnetx_004_tv", models.regnet_x_400mf, "fc"),
        ("inception_v3", lambda: models.inception_v3(init_weights=False, aux_logits=False), "fc"),
    ],
)
def test_a_network_of_torchvision_gives_its_own_features(tmp_path, architecture, make, classifier):
    network = trained(make())
    auxiliary = {"AuxLogits.fc.weight": torch.ones(2, 768)}
    text = saved(tmp_path, architecture, network.state_dict() | auxiliary, "model.")
    network.set_submodule(classifier, nn.Identity())
    assert_gives(text, network, size=80)


@slow
def test_a_network_of_torchvision_that_timm_computes_otherwise_is_refused_with_the_remedy(tmp_path):
    network = trained(models.mobilenet_v3_small(num_classes=2))
    text = saved(tmp_path, "mobilenetv3_small_100", network.state_dict())
    with pytest.raises(InputError, match=r"torchvision's mobilenet_v3_small.*other features.*bn_eps: 0\.001"):
        fetched(text)
    network.classifier[-1] = nn.Identity()
    assert_gives(text, network, arguments={"bn_eps": 0.001})
    # The tensors of this network have the same sizes, but its activation differs.
    with pytest.raises(InputError, match="other features"):
        fetched(text, arguments={"bn_eps": 0.001, "act_layer": "SiLU"})
    # timm's features include the classifier's first layer, which must not be left random.
    with pytest.raises(InputError, match="it lacks"):
        fetched(saved(tmp_path, "mobilenetv3_small_100", network.features.state_dict(), "features."))


def test_both_libraries_have_each_network_of_the_table():
    assert [name for name in TORCHVISION_NAMES if not (timm.is_model(name) and torchvision_name(name))] == []
