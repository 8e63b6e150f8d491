import argparse
import collections
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load, save_file

from cvrunner.backbones.networks import build
from cvrunner.core.errors import InputError
from tests.backbones.encoders.hubs import features, fetched, images, perturbed


class SettingsDict(dict):
    pass


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.fixture(scope="module")
def state():
    return perturbed(timm.create_model("test_resnet", num_classes=7)).state_dict()


def behind(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def other(state):
    return {key: value + 1 for key, value in state.items()}


def body(state):
    return {key: value for key, value in state.items() if not key.startswith("fc.")}


def loaded(tmp_path, content, part="", **saving):
    torch.save(content, tmp_path / "mine.pth", **saving)
    backbone, weights = fetched(f"test_resnet={tmp_path}/mine.pth{part}")
    return backbone, load(weights)


def assert_same(weights, state):
    torch.testing.assert_close(weights, body(state), rtol=0, atol=0)


LAYOUTS = {
    "tutorial": lambda s: {"model_state_dict": s, "optimizer_state_dict": {"state": dict(enumerate(s.values()))}},
    "dino": lambda s: {"student": behind("module.backbone.", other(s)), "teacher": behind("backbone.", s)},
    "lightning": lambda s: {
        "state_dict": behind("model.", s) | {"loss.pos_weight": torch.ones(1)},
        "hyper_parameters": SettingsDict(root=Path("data"), counts=collections.defaultdict(list, a=[1])),
    },
    "compiled in any wrapper": lambda s: behind("_orig_mod.module.my.encoder.", s),
    "averaged": lambda s: {"state_dict": other(s), "state_dict_ema": s},
    "numpy": lambda s: {"net": s, "auc": np.float64(0.9), "losses": np.ones(3), "args": argparse.Namespace(a=1)},
    "a head of layers": lambda s: body(s) | {"fc.1.weight": torch.ones(2, 2), "classifier.weight": torch.ones(2, 2)},
    "twice the same": lambda s: {"best": s, "last": s},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_checkpoint_as_a_script_saves_it_gives_its_weights(tmp_path, state, layout):
    assert_same(loaded(tmp_path, LAYOUTS[layout](state))[1], state)


def test_a_file_of_the_old_format_loads_beside_a_numpy_scalar(tmp_path, state):
    assert_same(loaded(tmp_path, LAYOUTS["numpy"](state), _use_new_zipfile_serialization=False)[1], state)


def test_the_run_records_which_part_was_taken(tmp_path, state):
    backbone, _ = loaded(tmp_path, {"teacher": behind("backbone.", state) | {"dino_head.weight": torch.ones(1)}})
    assert backbone.weights_source == "mine.pth, under teacher.backbone, without dino_head, fc"


def test_of_two_networks_the_user_chooses(tmp_path, state):
    moco = {"state_dict": behind("encoder_q.", state) | behind("encoder_k.", other(state))}
    with pytest.raises(InputError, match=r"several networks.*mine\.pth#state_dict\.encoder_q"):
        loaded(tmp_path, moco)
    assert_same(loaded(tmp_path, moco, "#encoder_q")[1], state)
    with pytest.raises(InputError, match="no network under 'encoder'"):
        loaded(tmp_path, moco, "#encoder")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {key: value for key, value in s.items() if key != "bn1.bias"}, "it lacks bn1.bias"),
        (lambda s: s | {"layer5.weight": torch.ones(1)}, "no place for layer5.weight"),
        (lambda s: s | {"bn1.bias": torch.ones(1)}, "shape differs for bn1.bias"),
    ],
)
def test_one_tensor_that_stays_unloaded_is_an_error(tmp_path, state, change, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, {"model_state_dict": behind("model.", change(state))})


def test_nothing_that_a_file_names_is_run(tmp_path, state):
    made = tmp_path / "made"
    assert_same(loaded(tmp_path, {"model": state, "extra": Call(open, (str(made), "w"))})[1], state)
    with pytest.raises(InputError, match="without running code"):
        loaded(tmp_path, {"model": state, "extra": Call(os.mkdir, (str(made),))})
    assert not made.exists()


def test_a_whole_pickled_network_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"torch.save\(network.state_dict\(\)"):
        loaded(tmp_path, timm.create_model("test_resnet"))


def test_a_git_lfs_pointer_is_recognised(tmp_path):
    (tmp_path / "test_resnet.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        fetched(tmp_path / "test_resnet.safetensors")


@pytest.mark.parametrize(("name", "arguments"), [("test_resnet", {}), ("test_vit", {"img_size": 32})])
def test_weights_for_one_channel_give_grey_images_the_same_features(tmp_path, name, arguments):
    network = perturbed(timm.create_model(name, in_chans=1, num_classes=0, **arguments))
    save_file(network.state_dict(), tmp_path / "grey.safetensors")
    backbone, weights = fetched(f"{name}={tmp_path}/grey.safetensors", normalisation=([0.4], [0.2]))
    grey = images()[:, :1]
    torch.testing.assert_close(build(backbone, weights).eval()(grey.repeat(1, 3, 1, 1)), network(grey))
    assert (backbone.mean, backbone.std) == ([0.4] * 3, [0.2] * 3)


def test_a_teacher_of_dinov2_loads_with_its_blocks_in_chunks(tmp_path):
    network = perturbed(timm.create_model("test_vit", img_size=32, num_classes=0, depth=2))
    chunked = {key.replace("blocks.", "blocks.0."): value for key, value in network.state_dict().items()}
    torch.save({"teacher": behind("backbone.", chunked | {"mask_token": torch.ones(1, 64)})}, tmp_path / "t.pth")
    torch.testing.assert_close(features(f"test_vit={tmp_path}/t.pth", arguments={"depth": 2}), network(images()))
