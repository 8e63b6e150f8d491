"""Freezes all of a network but its last blocks."""

import re
from collections.abc import Iterator

from torch import nn

from cvrunner.core.errors import TaskError

CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
# timm and transformers end the names of their blocks' classes so.
BLOCK = re.compile(r"(Block|Layer|Bottleneck|Residual|MBConv|SeparableConv)(V\d)?$")


def blocks_of(network: nn.Module) -> Iterator[nn.Module]:
    """Yields the repeated units of a network in their order, such as a ResNet's residual blocks."""
    for child in network.children():
        is_listed = isinstance(network, CONTAINERS) and not isinstance(child, CONTAINERS)
        yield from [child] if is_listed and BLOCK.search(type(child).__name__) else blocks_of(child)


def freeze_before_last_blocks(network: nn.Module, count: int) -> None:
    """Leaves trainable the last `count` blocks, or all if there are fewer, and whatever follows them."""
    if not (blocks := list(blocks_of(network))):
        raise TaskError("cvrunner finds no blocks in this network, so `last_blocks` cannot be used with it.")
    for module in network.modules():
        if module is blocks[-count:][0]:
            return
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
