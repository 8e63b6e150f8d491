"""Builds a vision model of transformers from its config, and loads its weights and its normalisation."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import patch_environment
from PIL import Image
from torch import Tensor
from transformers import CONFIG_MAPPING, MODEL_MAPPING, AutoImageProcessor
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.backbones.encoders.checkpoints import require_matching_weights
from cvrunner.backbones.encoders.hub import CONFIG, IMAGENET, Snapshot, is_for_timm
from cvrunner.backbones.encoders.interface import LoadedNetwork
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import file_fingerprint, fingerprint
from cvrunner.core.phrases import did_you_mean
from cvrunner.sources.framing import WHOLE, Framing

# These settings say nothing of the features, and would only change a backbone's key.
IRRELEVANT_SETTINGS = {
    *("transformers_version", "architectures", "dtype", "torch_dtype", "problem_type"),
    *("id2label", "label2id", "num_labels", "out_features", "out_indices", "stage_names"),
    *("return_dict", "output_hidden_states", "output_attentions"),
}
# These settings can name code or a kernel on the hub. So can those that begin with an underscore.
CODE_SETTINGS = {"auto_map", "attn_implementation", "experts_implementation", "quantization_config", "kernel_config"}
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
PLAIN_IMAGE_SIDE = 64
RAMP_SHAPE = 512, 1024  # height and width


class VisionModel(torch.nn.Module):
    """Wraps a model so that it gives its own pooled output, or else its tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        # ViT's pooler is a layer that its classifier does not use, and that most repositories leave untrained.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        self.model = model
        self.is_grey = getattr(model.config, "num_channels", 3) == 1
        can_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.keywords = {"interpolate_pos_encoding": True} if can_resize else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self._output(images)
        pooled = getattr(output, "pooler_output", None)
        return self._tokens(output) if pooled is None else pooled.flatten(1)

    def forward_features(self, images: Tensor) -> Tensor:
        return self._tokens(self._output(images))

    def _output(self, images: Tensor) -> Any:
        keywords: dict[str, Any] = dict(self.keywords)
        if self.model.config.model_type == "vit_mae":  # it shuffles its patches by this noise
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            keywords["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
        return self.model(images.mean(dim=1, keepdim=True) if self.is_grey else images, **keywords)

    @staticmethod
    def _tokens(output: Any) -> Tensor:
        return getattr(output, "last_hidden_state", output)


def load(choice: BackboneChoice, pretrained: bool) -> LoadedNetwork:
    snapshot = Snapshot.of(choice.model, choice.file)
    with _quiet_and_without_kernels():
        architecture, arguments = _resolve_architecture(snapshot, choice)
        network = (
            _pretrained(snapshot, architecture, arguments) if pretrained else build_untrained(architecture, arguments)
        )
        loaded = LoadedNetwork(
            network, architecture, arguments, *IMAGENET, weights_source=snapshot.title if pretrained else ""
        )
        if choice.options.normalisation or choice.published.normalisation:
            return loaded
        if choice.file and not any((choice.file / name).is_file() for name in PROCESSOR_FILES):
            return replace(loaded, normalisation_source="ImageNet's values", normalisation_is_assumed=True)
        mean, std = _processor_normalisation(snapshot, network.is_grey, choice.options.trust_remote_code)
        return replace(loaded, mean=mean, std=std, normalisation_source="the model's image processor")


def build_untrained(architecture: str, arguments: dict) -> VisionModel:
    with _quiet_and_without_kernels():
        model_class, config = _class_and_config(architecture, arguments)
        return VisionModel(model_class(config))


@contextmanager
def _quiet_and_without_kernels() -> Iterator[None]:
    """Turns off hub kernels, the progress bar and the report on the weights, whose faults `_pretrained` refuses."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(lambda bar, values, named: bar(*values, **named | {"disable": True}))
    try:
        with patch_environment(USE_HUB_KERNELS="NO", DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(hook)


def _resolve_architecture(snapshot: Snapshot, choice: BackboneChoice) -> tuple[str, dict]:
    """Returns the model's type, and its whole config with the arm's arguments in it."""
    saved, trusted = snapshot.config(), choice.options.trust_remote_code
    if is_for_timm(saved):
        raise InputError(f"{snapshot.title} is a model of timm. Write hf-hub:{snapshot.title}.")
    if "quantization_config" in saved:
        raise InputError(f"{snapshot.title} is quantised. Use the model that it was made from.")
    is_known, has_code = saved.get("model_type") in CONFIG_MAPPING, "AutoModel" in saved.get("auto_map", {})
    if not is_known and not has_code:
        raise InputError(
            f"transformers {transformers.__version__} has no model of the type '{saved.get('model_type')}'."
        )
    if not is_known and not trusted:
        raise InputError(
            f"{snapshot.title} comes with Python code of its own, which would run on this machine and on every worker. "
            "Read that code. If you trust it, set `trust_remote_code: true`."
        )
    code = _locate_code(snapshot, saved) if has_code and trusted else None
    config = _config_class(saved["model_type"], code).from_dict(_safe_settings(saved))
    if not code:
        config = getattr(config, "vision_config", None) or config  # of a model for both images and text, such as CLIP
    settings = _safe_settings(json.loads(config.to_json_string(use_diff=False)))
    if unknown := [key for key in choice.arguments if key not in settings]:
        raise InputError(f"{snapshot.title} has no argument '{unknown[0]}'. {did_you_mean(unknown[0], settings)}")
    if config.model_type == "vit_mae":
        settings["mask_ratio"] = 0.0  # or it would see a random quarter of each image
    return config.model_type, {"config": settings | choice.arguments} | ({"code": code} if code else {})


def _locate_code(snapshot: Snapshot, saved: dict) -> dict:
    """Returns the location and the version of the model's own code, so that other code gives another key."""
    code = {"location": snapshot.location, "classes": saved["auto_map"]}
    if snapshot.is_local:
        files = sorted(Path(snapshot.location).glob("*.py"))
        return code | {"revision": None, "digest": fingerprint([file_fingerprint(file) for file in files])}
    return code | {"revision": snapshot.file(CONFIG).parent.name}


def _safe_settings(settings: dict) -> dict:
    kept = {
        key: value
        for key, value in settings.items()
        if key not in IRRELEVANT_SETTINGS | CODE_SETTINGS and key[:1] != "_"
    }
    return {key: _safe_settings(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _remote_class(code: dict, role: str) -> Any:
    """Returns one of the model's own classes, which runs its code."""
    return get_class_from_dynamic_module(code["classes"][role], code["location"], revision=code["revision"])


def _config_class(architecture: str, code: dict | None) -> Any:
    if code and "AutoConfig" in code["classes"]:
        return _remote_class(code, "AutoConfig")
    return CONFIG_MAPPING[architecture]


def _class_and_config(architecture: str, arguments: dict) -> tuple[Any, Any]:
    config = _config_class(architecture, arguments.get("code")).from_dict(_safe_settings(arguments["config"]))
    if "code" in arguments:
        return _remote_class(arguments["code"], "AutoModel"), config
    model_class = MODEL_MAPPING.get(type(config), None)
    if getattr(model_class, "main_input_name", None) != "pixel_values" or config.is_encoder_decoder:
        raise InputError(f"A model of the type '{architecture}' is no encoder of images.")
    return model_class, config


def _pretrained(snapshot: Snapshot, architecture: str, arguments: dict) -> VisionModel:
    model_class, config = _class_and_config(architecture, arguments)
    model, report = model_class.from_pretrained(
        snapshot.location,
        revision=snapshot.revision,
        config=config,
        dtype=torch.float32,
        use_kernels=False,
        weights_only=True,
        ignore_mismatched_sizes=True,  # so that they come in the report, and are refused by name
        output_loading_info=True,
        trust_remote_code=False,  # the class is chosen already
    )
    network, tensors = VisionModel(model), model.state_dict()
    body, prefix = {key.partition(".")[0] for key in tensors}, f"{model.base_model_prefix}."
    faults = {
        # Only pretraining uses the mask token.
        "it lacks": [key for key in report["missing_keys"] if key in tensors and not key.endswith("mask_token")],
        "the network has no place for": [
            key
            for key in report["unexpected_keys"]
            if key.removeprefix(prefix).partition(".")[0] in body and not key.endswith("mask_token")
        ],
        "the shape differs for": [key for key, *_ in report["mismatched_keys"]],
    }
    require_matching_weights(snapshot.title, faults)
    return network


def _processor_normalisation(snapshot: Snapshot, is_grey: bool, trusted: bool) -> tuple[list[float], list[float]]:
    """Returns the image processor's mean and standard deviation.

    They are measured on plain images, because processors state them by default, by a factor, or in two steps.
    """
    if not (processor := _processor(snapshot, trusted)):
        raise InputError(
            f"The image processor of {snapshot.title} cannot be loaded, so its normalisation is unknown. Give it, as "
            "in `normalisation: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}`."
        )

    def response(colour: str) -> np.ndarray:
        picture = Image.new("L" if is_grey else "RGB", (PLAIN_IMAGE_SIDE, PLAIN_IMAGE_SIDE), colour)
        pixels = _processed(processor, picture)
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    black, white = response("black"), response("white")
    if not is_grey and not np.isclose(response("red")[0], white[0]):
        raise InputError(f"{snapshot.title} takes its colours in another order than red, green, blue.")
    std = 1 / (white - black)
    return (0 - black * std).round(6).tolist(), std.round(6).tolist()


def processor_framing(choice: BackboneChoice) -> Framing | None:
    """Returns how the image processor frames an image, or None if there is no processor.

    It is measured on ramps from black to white, because each kind of processor reads `size` in its own way.
    """
    snapshot = Snapshot.of(choice.model, choice.file)
    with _quiet_and_without_kernels():
        if not (processor := _processor(snapshot, choice.options.trust_remote_code)):
            return None
        mode = "L" if snapshot.config().get("num_channels") == 1 else "RGB"
        down, across = np.mgrid[0 : 256 : 256 / RAMP_SHAPE[0], 0 : 256 : 256 / RAMP_SHAPE[1]]
        black, white, down, across = (
            _processed(processor, Image.fromarray(values.astype(np.uint8)).convert(mode))[0]
            for values in (np.zeros(RAMP_SHAPE), np.full(RAMP_SHAPE, 255), down, across)
        )
    if white.shape[0] != white.shape[1] or not np.allclose(white, white[0, 0], atol=1e-3 * np.abs(white).max()):
        return WHOLE  # it keeps the image's shape, or pads it
    side, levels = len(white), 256 * (white[0, 0] - black[0, 0]) / 255
    # A ramp's rise over the output is the share of the image's height, or of its width, that is left.
    height, width = (
        np.polyfit(np.arange(side) / side, ramp, 1)[0] / levels for ramp in (down.mean(axis=1), across.mean(axis=0))
    )
    return Framing("stretch" if width > 0.75 * height else "crop", side / max(round(side / height), side))


def _processor(snapshot: Snapshot, trusted: bool) -> Any:
    """Returns the model's image processor, or None if it cannot be loaded."""
    try:
        return AutoImageProcessor.from_pretrained(
            snapshot.location, revision=snapshot.revision, trust_remote_code=trusted
        )
    except (OSError, ValueError):
        return None


def _processed(processor: Any, picture: Image.Image) -> np.ndarray:
    return processor(images=picture, return_tensors="pt")["pixel_values"][0].double().numpy()
