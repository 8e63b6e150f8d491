import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file

import cvrunner
from cvrunner.backbones.backbone import Backbone
from cvrunner.backbones.networks import build, choose_backbone
from cvrunner.core.errors import InputError
from tests.backbones.encoders.hubs import COMMIT, cached_repository, features, fetched, images, perturbed
from tests.studies import TINY
from tests.test_extensions import assert_predicts_its_test_patients

TEXT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
THIN = TEXT | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
OWN_CODE = """
import torch
from transformers import PreTrainedConfig, PreTrainedModel

class OwnConfig(PreTrainedConfig):
    model_type = "own"

class OwnModel(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.layer = torch.nn.Conv2d(3, 4, 1, bias=False)
        self.post_init()

    def forward(self, pixel_values):
        return self.layer(pixel_values)
"""


def saved(folder, model):
    perturbed(model).save_pretrained(folder)
    return model


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.fixture
def vit(tmp_path):
    return saved(tmp_path, hf.ViTForImageClassification(hf.ViTConfig(**THIN))).vit


# Each model, and the features that its own classifier or projection is given
MODELS = {
    "vit": (lambda: hf.ViTModel(hf.ViTConfig(**THIN)), lambda m, x: m(x).last_hidden_state[:, 0]),
    "resnet": (
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(**STAGES)),
        lambda m, x: m.resnet(x).pooler_output.flatten(1),
    ),
    "clip": (
        lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=THIN, text_config=TEXT)),
        lambda m, x: m.vision_model(x).pooler_output,
    ),
    "grey": (
        lambda: hf.ViTModel(hf.ViTConfig(num_channels=1, **THIN)),
        lambda m, x: m(x.mean(1, keepdim=True)).last_hidden_state[:, 0],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_features_are_those_of_transformers(tmp_path, name):
    create, expected = MODELS[name]
    model = saved(tmp_path, create())
    torch.testing.assert_close(features(tmp_path), expected(model, images()))


def test_the_mean_leaves_out_the_class_and_register_tokens(tmp_path):
    model = saved(tmp_path, hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(num_register_tokens=9, **THIN)))
    tokens = model(images()).last_hidden_state
    expected = torch.cat([tokens[:, 0], tokens[:, 10:].mean(1)], dim=1)
    torch.testing.assert_close(features(tmp_path, pooling="both"), expected)


def test_a_masked_autoencoder_sees_every_patch_in_order(tmp_path):
    model = saved(tmp_path, hf.ViTMAEModel(hf.ViTMAEConfig(**THIN)))
    model.config.mask_ratio = 0.0
    expected = model(images(), noise=torch.arange(16.0).repeat(2, 1)).last_hidden_state[:, 0]
    torch.testing.assert_close(features(tmp_path), expected, rtol=0, atol=0)


def test_another_image_size_resizes_the_positions(tmp_path, vit):
    expected = vit(images(48), interpolate_pos_encoding=True).last_hidden_state[:, 0]
    torch.testing.assert_close(features(tmp_path, 48), expected)


def test_loading_prints_nothing(tmp_path, vit, capsys):
    capsys.readouterr()
    fetched(tmp_path)
    assert tuple(capsys.readouterr()) == ("", "")


def test_weights_in_half_precision_are_widened(tmp_path, vit):
    vit.half().save_pretrained(tmp_path)
    torch.testing.assert_close(features(tmp_path), vit.float()(images()).last_hidden_state[:, 0])


@pytest.mark.parametrize(
    "settings",
    [{"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}, {"do_normalize": False}, {"do_rescale": False}],
)
def test_the_normalisation_is_that_of_the_image_processor(tmp_path, vit, settings):
    assert "assumed" in fetched(tmp_path)[0].warnings[0]
    (processor := hf.ViTImageProcessor(size={"height": 32, "width": 32}, **settings)).save_pretrained(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    expected = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"][0].permute(1, 2, 0)
    backbone, _ = fetched(tmp_path)
    np.testing.assert_allclose((pixels / 255 - backbone.mean) / backbone.std, expected, rtol=1e-3, atol=1e-4)
    assert not backbone.warnings


def test_a_repository_and_its_folder_share_a_key_and_arguments_change_it(tmp_path, monkeypatch, vit):
    vit.save_pretrained(folder := cached_repository(tmp_path / "hub", monkeypatch, "lab/net"))
    hf.ViTImageProcessor().save_pretrained(folder)
    keys = {fetched(text)[0].key("fp32") for text in ("hf:lab/net", f"hf:lab/net@{COMMIT}", folder, f"hf:{folder}")}
    assert len(keys) == 1
    assert fetched(folder, arguments={"hidden_dropout_prob": 0.1})[0].key("fp32") not in keys
    with pytest.raises(InputError, match="write hf:lab/net"):
        fetched("hf-hub:lab/net")
    with pytest.raises(InputError, match="Cannot get the weights of 'hf:lab/absent'"):
        fetched("hf:lab/absent")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_hidden_layers": 3}, "it lacks"),
        ({"num_hidden_layers": 1}, "no place for"),
        ({"intermediate_size": 8}, "shape differs"),
        ({"hidden_dropout": 0.1}, "Did you mean 'hidden_dropout_prob'"),
        ({"attn_implementation": "lab/kernel"}, "no argument 'attn_implementation'"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(tmp_path, vit, arguments, message):
    with pytest.raises(InputError, match=message):
        fetched(tmp_path, arguments=arguments)


def test_one_missing_tensor_is_an_error(tmp_path, vit):
    state = load_file(tmp_path / "model.safetensors")
    del state["vit.layernorm.bias"]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"it lacks layernorm\.bias"):
        fetched(tmp_path)


def test_a_model_of_text_is_refused(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'bert' is no encoder of images"):
        fetched(tmp_path)


def test_no_config_can_ask_for_a_kernel(tmp_path, monkeypatch, vit):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    asked = {"attn_implementation": "lab/kernel", "_attn_implementation_internal": "lab/kernel"}
    edit_config(tmp_path, **asked)
    backbone, weights = fetched(tmp_path)
    edited = replace(backbone, arguments={"config": backbone.arguments["config"] | asked})
    model = build(edited, weights).network.model
    assert (model.config._attn_implementation, model.use_kernels) == ("sdpa", False)


@pytest.mark.parametrize("text", ["hf:lab/own", "{folder}"])
def test_a_models_own_code_runs_only_by_the_users_leave(tmp_path, monkeypatch, text):
    folder = cached_repository(tmp_path / "hub", monkeypatch, "lab/own")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    ran, text = tmp_path / "ran", text.format(folder=folder)
    (folder / "own.py").write_text(OWN_CODE + f"\nopen({str(ran)!r}, 'w').close()\n")
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    save_file({"layer.weight": torch.ones(4, 3, 1, 1)}, folder / "model.safetensors")
    with pytest.raises(InputError, match="set `trust_remote_code: true`"):
        fetched(text)
    assert not ran.exists()

    try:
        backbone, weights = fetched(text, trust_remote_code=True, normalisation=([0.5], [0.5]))
        on_a_worker = build(pickle.loads(pickle.dumps(backbone)), weights)
        torch.testing.assert_close(on_a_worker(images())[:, 0], images().sum(1).mean((1, 2)))
        stored = TypeAdapter(Backbone).validate_json(TypeAdapter(Backbone).dump_json(backbone))
        with pytest.raises(InputError, match="add --trust-remote-code"):
            build(stored, weights)
        assert asdict(stored.trusted()) == asdict(backbone)
    finally:
        for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
            del sys.modules[name]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_predicts_once_the_model_is_gone(cohort, tmp_path, frozen):
    saved(tmp_path / "model", hf.ViTModel(hf.ViTConfig(**THIN)))
    settings = TINY | {"backbones": [str(tmp_path / "model")], "frozen": frozen, "methods": ["mean"]}
    run = cvrunner.fixed_split(cohort, tmp_path / "run", **settings)
    shutil.rmtree(tmp_path / "model")
    assert_predicts_its_test_patients(run, cohort)


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("cvrunner.core.versions.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '.\[transformers\]'"):
        choose_backbone("hf:facebook/dinov2-small")


@pytest.mark.slow
def test_training_a_network_of_timm_does_not_import_transformers():
    script = (
        "import sys, cvrunner.inputs.images.dataset, cvrunner.engine.worker as w; w.trial_loss('fp32', False); "
        "sys.exit('transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def test_dinov2_from_the_hub_gives_its_own_output(real_data):
    """Downloads 88 MB, so it runs only with the tests on real data."""
    backbone, weights = fetched("hf:facebook/dinov2-small", 56)
    expected = hf.AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False)(images(56)).pooler_output
    torch.testing.assert_close(build(backbone, weights).eval()(images(56)), expected)
    assert (backbone.mean, backbone.std) == ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
