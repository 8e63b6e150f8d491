import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
from safetensors.torch import save_file

from cvrunner.backbones.networks import build, choose_backbone, with_head
from cvrunner.core.errors import InputError
from tests.backbones.encoders.hubs import cached_repository, features, fetched, images, perturbed, save_timm

IMAGENET_MEAN = [0.485, 0.456, 0.406]
THIN = {"depth": 1, "embed_dim": 24}


def saved(folder, name, file_name="mine", **arguments):
    network = perturbed(timm.create_model(name, num_classes=0, **arguments))
    save_file(network.state_dict(), file := folder / f"{file_name}.safetensors")
    return network, file


def test_a_file_called_after_a_tag_has_its_normalisation(tmp_path):
    _, file = saved(tmp_path, "vit_small_patch16_224", "vit_small_patch16_224.dino", **THIN)
    backbone, _ = fetched(file, arguments=THIN)
    assert (backbone.mean, backbone.warnings) == (IMAGENET_MEAN, [])
    assert backbone.normalisation_source == "timm's values for vit_small_patch16_224.dino"


def test_the_normalisation_of_any_other_file_is_assumed_aloud_until_it_is_stated(tmp_path):
    _, file = saved(tmp_path, "test_resnet")
    assumed, _ = fetched(f"test_resnet={file}")
    assert "[0.5, 0.5, 0.5] are assumed" in assumed.warnings[0]
    stated, _ = fetched(f"test_resnet={file}", normalisation=([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]))
    assert (stated.mean, stated.std, stated.warnings) == ([0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [])
    assert stated.key("fp32") != assumed.key("fp32")


@pytest.mark.parametrize("values", [([0.5, 0.5], [0.2]), ([123.7], [58.4]), ([0.5], [0])])
def test_an_impossible_normalisation_is_refused(values):
    with pytest.raises(InputError, match="`normalisation`"):
        fetched("test_resnet", normalisation=values)


def test_a_hub_repository_and_its_folder_give_their_weights_and_normalisation(tmp_path, monkeypatch):
    folder = cached_repository(tmp_path, monkeypatch, "lab/net")
    network = perturbed(timm.create_model("test_resnet", num_classes=7))
    save_timm(folder, "test_resnet", network.state_dict(), mean=[0.1, 0.2, 0.3], std=[0.3] * 3)
    network.reset_classifier(0)
    for text in ("hf-hub:lab/net", folder, f"hf:{folder}", folder.parent.parent):
        torch.testing.assert_close(features(text), network(images()))
    backbone, _ = fetched(folder)
    assert (choose_backbone(str(folder)).name, backbone.mean, backbone.warnings) == ("net", [0.1, 0.2, 0.3], [])
    with pytest.raises(InputError, match="Write hf-hub:lab/net"):
        fetched("hf:lab/net")


def test_a_hub_repository_with_a_classifier_is_loaded_strictly(tmp_path, monkeypatch):
    network = timm.create_model("test_vit", num_classes=7, init_values=0.1, depth=1)
    folder = cached_repository(tmp_path, monkeypatch, "lab/net")
    save_timm(folder, "test_vit", network.state_dict(), {"depth": 1, "img_size": 160})
    with pytest.raises(InputError, match=r"`model_arguments`: the network has no place for blocks\.0\.ls1\.gamma"):
        fetched("hf-hub:lab/net")
    with pytest.raises(InputError, match=r"it lacks blocks\.1\."):
        fetched("hf-hub:lab/net", arguments={"init_values": 1, "depth": 2})
    assert features("hf-hub:lab/net", arguments={"init_values": 1}).shape == (2, 64)


def test_arguments_never_leave_part_of_a_named_network_random(real_data):
    with pytest.raises(InputError, match=r"it lacks layer1\.2\."):
        fetched("resnet18.a1_in1k", arguments={"layers": [3, 2, 2, 2]})


def test_a_folder_does_not_hide_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("test_resnet", "uni"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text('{"model_type": "vit"}')
        assert choose_backbone(name).file is None


def test_each_pooling_follows_its_formula_and_has_its_own_key(tmp_path):
    arguments = {"reg_tokens": 5, "depth": 1}
    network, file = saved(tmp_path, "test_vit", img_size=32, **arguments)
    tokens = network.forward_features(images())
    first, mean = tokens[:, 0], tokens[:, 6:].mean(dim=1)
    keys = set()
    for pooling, expected in {
        None: first,
        "class_token": first,
        "mean": mean,
        "both": torch.cat([first, mean], 1),
    }.items():
        backbone, weights = fetched(f"test_vit={file}", pooling=pooling, arguments=arguments)
        torch.testing.assert_close(build(backbone, weights).eval()(images()), expected)
        keys.add(replace(backbone, digest="").key("fp32"))
    assert len(keys) == 4


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_resnet", {}),
        ("test_vit", {"img_size": 32, "global_pool": "avg", "depth": 1}),
        ("swin_tiny_patch4_window7_224", {"img_size": 32, "depths": [1], "num_heads": [3], "embed_dim": 12}),
    ],
)
def test_the_mean_is_the_output_of_a_network_that_pools_so_itself(tmp_path, name, arguments):
    network, file = saved(tmp_path, name, **arguments)
    torch.testing.assert_close(features(f"{name}={file}", pooling="mean", arguments=arguments), network(images()))


@pytest.mark.parametrize(("name", "pooling", "width"), [("test_vit", "class_token", 64), ("test_resnet", "mean", 96)])
def test_a_network_that_returns_tokens_or_a_map_is_pooled(name, pooling, width):
    backbone, weights = fetched(name, pretrained=False, arguments={"global_pool": ""})
    network = build(backbone, weights)
    assert (backbone.pooling, network(images()).shape) == (pooling, (2, width))
    assert with_head(network, backbone, 3)(images()).shape == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "both"}, "no class token"),
        ({"arguments": {"features_only": True}}, "neither features, nor tokens"),
        ({"arguments": {"depht": 2}}, r"(?s)depht.*`model_arguments`"),
        ({"arguments": {"img_size": 64}}, "Set `image_size`"),
    ],
)
def test_what_a_network_cannot_do_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fetched("test_resnet", pretrained=False, **options)


class Gate(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("text", "repository"), [("uni", "MahmoodLab/UNI"), ("hf:lab/net", "lab/net")])
def test_a_gated_model_says_how_to_get_access(tmp_path, monkeypatch, text, repository):
    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(InputError, match=rf"access at https://huggingface.co/{repository}\..*hf auth login"):
                fetched(text)
        finally:
            server.shutdown()
