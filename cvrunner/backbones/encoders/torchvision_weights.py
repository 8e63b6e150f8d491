"""Converts a checkpoint of torchvision for the same network of timm, and proves that both give the same features."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from cvrunner.backbones.encoders.checkpoints import PrefixMatch, best_match
from cvrunner.core.errors import InputError

REGNET_SIZES = {
    "004": "400mf",
    "008": "800mf",
    "016": "1_6gf",
    "032": "3_2gf",
    "080": "8gf",
    "160": "16gf",
    "320": "32gf",
}
# These are torchvision's names for timm's architectures. The two libraries agree on the others, such as convnext_tiny.
TORCHVISION_NAMES = {
    "mobilenetv2_100": "mobilenet_v2",
    **{f"mobilenetv3_{size}_100": f"mobilenet_v3_{size}" for size in ("small", "large")},
    **{f"efficientnetv2_{size}": f"efficientnet_v2_{size}" for size in "sml"},
    **{f"swin_{size}_patch4_window7_224": f"swin_{size[0]}" for size in ("tiny", "small", "base")},
    **{f"vit_{size}_patch{patch}_224": f"vit_{size[0]}_{patch}" for size in ("base", "large") for patch in (16, 32)},
    **{f"regnet{kind}_{size}": f"regnet_{kind}_{name}" for kind in "xy" for size, name in REGNET_SIZES.items()},
}
OPTIONS = {"inception_v3": {"aux_logits": False, "init_weights": False}}
TOLERANCE = 1e-3  # of the features' length; rounding alone stays far below it


def torchvision_name(architecture: str) -> str | None:
    """Returns torchvision's name for one of timm's architectures, if it has that network."""
    name = architecture.partition(".")[0].removesuffix("_tv")
    name = TORCHVISION_NAMES.get(name, name)
    return name if name in torchvision.models.list_models(torchvision.models) else None


def converted(name: str, network: Any, tensors: dict[str, Tensor], source: str, part: str) -> PrefixMatch | None:
    """Returns the tensors under the names of timm's `network`, or None unless both are torchvision's network `name`."""
    original = _without_classifier(name)
    if (match := best_match(original, tensors, source, part)).fault_count:
        return None
    original.load_state_dict(match.state)
    if not (state := _paired_in_order(original, network)):
        return None
    network.load_state_dict(state)
    if _give_the_same_features(original, network):
        return replace(match, state=state)
    theirs, ours = _batch_norm_eps(original), _batch_norm_eps(network)
    remedy = (
        f" Its batch normalisation differs: try `model_arguments: {{bn_eps: {theirs:g}}}`." if theirs != ours else ""
    )
    raise InputError(
        f"{source} is for torchvision's {name}, and this network of timm would compute other features from it.{remedy}"
    )


def _without_classifier(name: str) -> Any:
    network = torchvision.models.get_model(name, **OPTIONS.get(name, {}))
    *_, classifier = (path for path, module in network.named_modules() if isinstance(module, nn.Linear))
    network.set_submodule(classifier, nn.Identity())
    network.pretrained_cfg = {"classifier": classifier}  # as timm states it
    for block in network.modules():
        if isinstance(block, torchvision.models.regnet.ResBottleneckBlock) and (shortcut := block.proj):
            del block.proj
            block.proj = shortcut  # which now comes last, as in timm
    return network


def _paired_in_order(original: nn.Module, network: nn.Module) -> dict[str, Tensor] | None:
    """Gives the n-th tensor of each size to the network's n-th of that size, or returns None if the counts differ."""
    state = network.state_dict()
    theirs, ours = _names_by_size(given := original.state_dict()), _names_by_size(state)
    if any(len(theirs[size]) != len(ours[size]) for size in {*theirs, *ours}):
        return None
    pairs = (pair for size in ours for pair in zip(ours[size], theirs[size], strict=True))
    return state | {key: given[other].reshape(state[key].shape) for key, other in pairs}


def _names_by_size(state: dict[str, Tensor]) -> dict[int, list[str]]:
    names = defaultdict(list)
    for name, tensor in state.items():
        if tensor.is_floating_point():  # the others are counters and indices, which hold nothing learned
            names[tensor.numel()].append(name)
    return names


@torch.no_grad()
def _give_the_same_features(original: nn.Module, network: Any) -> bool:
    noise = torch.randn(1, *network.pretrained_cfg["input_size"], generator=torch.Generator().manual_seed(0))
    expected, found = original.eval()(noise).double(), network.eval()(noise).double()
    return found.shape == expected.shape and bool((found - expected).norm() <= TOLERANCE * expected.norm())


def _batch_norm_eps(network: nn.Module) -> float:
    return next((module.eps for module in network.modules() if isinstance(module, nn.BatchNorm2d)), 0)
