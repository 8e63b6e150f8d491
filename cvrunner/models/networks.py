"""Gets a backbone's weights on the driver, and rebuilds its network on a worker."""

import copy
import json
from dataclasses import replace
from functools import lru_cache

import torch
from safetensors.torch import load, save
from torch.utils.flop_counter import FlopCounterMode

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.core.outcome import Outcome
from cvrunner.models.backbone import Backbone, BackboneChoice, BackboneOptions
from cvrunner.models.encoders import ENCODERS
from cvrunner.models.encoders.interface import Encoder


def choose_backbone(text: str, options: BackboneOptions | None = None) -> BackboneChoice:
    """Downloads nothing."""
    choice = next(choice for encoder in ENCODERS if (choice := encoder.choose(text)))
    return replace(choice, options=options) if options else choice


def fetch(choice: BackboneChoice, image_size: int, pretrained: bool, seed: int) -> tuple[Backbone, bytes]:
    """The backbone and its starting weights. Weights that cannot be had are an error, never random."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            loaded = _encoder(choice.encoder).load(choice, image_size, pretrained)
    except Exception as error:  # each library, the hub client and torch have their own types
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot get the weights of '{choice.name}' at {image_size} pixels: {cause}\n"
            "Check the name and the network, or give a weights file as --backbone ARCHITECTURE=FILE."
        ) from error
    try:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            loaded.network.eval()(torch.zeros(1, 3, image_size, image_size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"'{choice.name}' cannot take --image-size {image_size}: {error}") from error
    weights = serialise(loaded.network)
    backbone = Backbone(
        architecture=loaded.architecture,
        arguments=loaded.arguments,
        image_size=image_size,
        mean=loaded.mean,
        std=loaded.std,
        parameters=sum(parameter.numel() for parameter in loaded.network.parameters()),
        flops=counter.get_total_flops(),
        digest=bytes_fingerprint(weights),
        from_file=bool(choice.file),
        encoder=choice.encoder,
    )
    return backbone, weights


def build(backbone: Backbone, weights: bytes | None) -> torch.nn.Module:
    """The network without a head: images to features. Without `weights`, its own are random."""
    network = copy.deepcopy(_blank(backbone.encoder, backbone.architecture, json.dumps(backbone.arguments)))
    if weights:
        network.load_state_dict(load(weights))
    return network


def with_head(network: torch.nn.Module, backbone: Backbone, outcome: Outcome) -> torch.nn.Module:
    return _encoder(backbone.encoder).with_head(network, backbone.image_size, outcome.width)


def serialise(network: torch.nn.Module) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()})


@lru_cache(maxsize=1)
def _blank(encoder: str, architecture: str, arguments: str) -> torch.nn.Module:
    """A copy is quicker than drawing new random weights."""
    return _encoder(encoder).blank(architecture, json.loads(arguments))


def _encoder(name: str) -> Encoder:
    return {encoder.name: encoder for encoder in ENCODERS}[name]
