"""Fuses batch normalisation into the convolution before it, for a network that will only be evaluated."""

import copy
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

# This is relative to the output's norm, and rounding stays far below it.
TOLERANCE = 1e-4


@torch.no_grad()
def fuse_batch_norm(network: nn.Module, images: Tensor) -> nn.Module:
    """Returns a fused copy if that has the same output for `images` up to rounding, or else the network itself.

    The comparison is what makes this safe for any architecture, such as one that also uses a convolution's own output.
    """
    pairs, expected = _conv_norm_pairs(network.eval(), images)
    if not pairs:
        return network
    fused = copy.deepcopy(network)
    for conv_name, norm_name in pairs:
        conv: Any = fused.get_submodule(conv_name)
        norm: Any = fused.get_submodule(norm_name)
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
        # timm's BatchNormAct2d holds its activation as a child.
        fused.set_submodule(norm_name, nn.Sequential(*norm.children()))
    return fused if (fused(images) - expected).norm() <= TOLERANCE * expected.norm() else network


def _conv_norm_pairs(network: nn.Module, images: Tensor) -> tuple[list[tuple[str, str]], Tensor]:
    """Returns the names of each convolution and of the normalisation after it, and the network's output."""
    names = {module: name for name, module in network.named_modules()}
    pairs: list[tuple[str, str]] = []
    latest: dict[str, Tensor] = {}

    def after_conv(conv: nn.Module, _: Any, output: Tensor) -> None:
        latest.clear()
        latest[names[conv]] = output

    def before_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        pairs.extend((name, names[norm]) for name, output in latest.items() if output is inputs[0])

    with ExitStack() as hooks:
        for module in names:
            if isinstance(module, nn.Conv2d):
                hooks.enter_context(module.register_forward_hook(after_conv))
            elif isinstance(module, nn.BatchNorm2d) and module.track_running_stats:
                hooks.enter_context(module.register_forward_pre_hook(before_norm))
        output = network(images)
    is_used_once = len({name for pair in pairs for name in pair}) == 2 * len(pairs)
    return pairs if is_used_once else [], output
