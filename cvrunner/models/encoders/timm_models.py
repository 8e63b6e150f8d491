"""timm's networks, by name, from the Hugging Face hub, or with weights from a file."""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_model_config_from_hf, load_state_dict

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest, some
from cvrunner.models.backbone import BackboneChoice
from cvrunner.models.encoders.interface import Encoder, Loaded

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


class Timm(Encoder):
    name = "timm"

    def choose(self, text: str) -> BackboneChoice:
        """`NAME`, `hf-hub:OWNER/NAME`, `NAME=FILE`, or a file called after its architecture."""
        if text.startswith(HUB_PREFIXES):
            return BackboneChoice(self.name, text, text)
        model, named, location = text.partition("=")
        if not named and not text.lower().endswith(WEIGHT_SUFFIXES):
            return BackboneChoice(self.name, _known(text), _known(text))
        file = Path(location if named else text).expanduser()
        if not file.is_file():
            raise InputError(f"--backbone: there is no weights file {file}.")
        if named:
            return BackboneChoice(self.name, f"{_known(model)}={file.stem}", _known(model), file)
        if not timm.is_model(file.stem):
            raise InputError(f"--backbone: say which architecture {file.name} is for, as in resnet50={text}.")
        return BackboneChoice(self.name, file.stem, file.stem.split(".")[0], file)

    def load(self, choice: BackboneChoice, image_size: int, pretrained: bool) -> Loaded:
        architecture, arguments = _construction(choice.model, image_size)
        download = pretrained and not choice.file
        network: Any = timm.create_model(choice.model, pretrained=download, num_classes=0, **arguments)
        if choice.file:
            _load_strictly(network, choice.file)
        mean, std = (list(network.pretrained_cfg[key]) for key in ("mean", "std"))
        return Loaded(network, architecture, arguments, mean, std)

    def blank(self, architecture: str, arguments: dict) -> torch.nn.Module:
        return timm.create_model(architecture, num_classes=0, **arguments)

    def with_head(self, network: Any, image_size: int, width: int) -> torch.nn.Module:
        network.reset_classifier(width)
        return network


def _known(name: str) -> str:
    valid = {option.lower(): option for option in (*timm.list_models(), *timm.list_pretrained())}
    if name.lower() not in valid:
        raise InputError(f"timm has no backbone '{name}'. {nearest(name, valid.values())}")
    return valid[name.lower()]


def _construction(model: str, image_size: int) -> tuple[str, dict]:
    if model.startswith(HUB_PREFIXES):
        settings, architecture, arguments = load_model_config_from_hf(model.partition(":")[2])
        arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
        fixed_size = settings.get("fixed_input_size") or "img_size" in arguments
    else:
        architecture, arguments = model, {}
        fixed_size = timm.get_pretrained_cfg_value(model, "fixed_input_size")
    return architecture, arguments | ({"img_size": image_size} if fixed_size else {})


def _load_strictly(network: Any, file: Path) -> None:
    # timm's own loader turns lenient when the head is dropped: the wrong file would leave random weights behind.
    state = load_state_dict(str(file))
    if convert := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
        state = convert(state, network)
    heads = network.pretrained_cfg["classifier"]
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    body = {key: value for key, value in state.items() if not key.startswith(prefixes)}
    missing, unexpected = network.load_state_dict(body, strict=False)
    if missing or unexpected:
        raise ValueError(f"{file.name} is for another architecture; these differ: {some(missing + unexpected, 3)}")
