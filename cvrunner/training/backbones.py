"""Finds a timm backbone and its weights on the driver, and rebuilds it on a worker."""

import copy
import json
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file, save
from timm.models import load_model_config_from_hf, load_state_dict
from torch.utils.flop_counter import FlopCounterMode

from cvrunner.errors import InputError, nearest, some
from cvrunner.fingerprint import bytes_fingerprint
from cvrunner.training.recipe import Backbone

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


@dataclass(frozen=True)
class Source:
    name: str  # in the result tables
    model: str  # for timm
    file: Path | None = None


def parse_source(text: str) -> Source:
    """Checks `NAME`, `hf-hub:OWNER/NAME`, `NAME=FILE` or a file called after its architecture. Downloads nothing."""
    if text.startswith(HUB_PREFIXES):
        return Source(text, text)
    model, named, location = text.partition("=")
    if not named and not text.lower().endswith(WEIGHT_SUFFIXES):
        return Source(_known(text), _known(text))
    file = Path(location if named else text).expanduser()
    if not file.is_file():
        raise InputError(f"--backbone: there is no weights file {file}.")
    if named:
        return Source(f"{_known(model)}={file.stem}", _known(model), file)
    if not timm.is_model(file.stem):
        raise InputError(f"--backbone: say which architecture {file.name} is for, as in resnet50={text}.")
    return Source(file.stem, file.stem.split(".")[0], file)


def _known(name: str) -> str:
    valid = {option.lower(): option for option in (*timm.list_models(), *timm.list_pretrained())}
    if name.lower() not in valid:
        raise InputError(f"timm has no backbone '{name}'. {nearest(name, valid.values())}")
    return valid[name.lower()]


def fetch(source: Source, image_size: int, pretrained: bool, seed: int) -> tuple[Backbone, bytes]:
    """The backbone and its starting weights. Weights that cannot be had are an error, never random."""
    try:
        architecture, arguments = _construction(source, image_size)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            download = pretrained and not source.file
            network: Any = timm.create_model(source.model, pretrained=download, num_classes=0, **arguments)
        if source.file:
            _load_strictly(network, source.file)
    except Exception as error:  # timm, the hub client and torch each have their own types
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot get the weights of '{source.name}' at {image_size} pixels: {cause}\n"
            "Check the name and the network, or give a weights file as --backbone ARCHITECTURE=FILE."
        ) from error
    try:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network.eval()(torch.zeros(1, 3, image_size, image_size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"'{source.name}' cannot take --image-size {image_size}: {error}") from error
    weights = serialise(network)
    mean, std = (list(network.pretrained_cfg[key]) for key in ("mean", "std"))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    flops, digest = counter.get_total_flops(), bytes_fingerprint(weights)
    facts = mean, std, parameters, flops, digest, bool(source.file)
    return Backbone(architecture, arguments, image_size, *facts), weights


def _construction(source: Source, image_size: int) -> tuple[str, dict]:
    if source.model.startswith(HUB_PREFIXES):
        settings, architecture, arguments = load_model_config_from_hf(source.model.partition(":")[2])
        arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
        fixed_size = settings.get("fixed_input_size") or "img_size" in arguments
    else:
        architecture, arguments = source.model, {}
        fixed_size = timm.get_pretrained_cfg_value(source.model, "fixed_input_size")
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


def build(backbone: Backbone, weights: Path | None) -> Any:
    """The network without a head: images to features. Without `weights`, its own are random."""
    network = copy.deepcopy(_blank(backbone.architecture, json.dumps(backbone.arguments)))
    if weights:
        network.load_state_dict(load_file(weights))
    return network


@lru_cache(maxsize=1)
def _blank(architecture: str, arguments: str) -> Any:
    """A copy is quicker than drawing new random weights."""
    return timm.create_model(architecture, num_classes=0, **json.loads(arguments))


def serialise(network: torch.nn.Module) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()})
