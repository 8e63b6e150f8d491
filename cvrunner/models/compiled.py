"""The compiled forms of a training step. They take the network as an argument, so one compilation serves every fit."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from cvrunner.models.augment import augment

BACKEND = "inductor"


def _forward(network: torch.nn.Module, images: Tensor) -> Tensor:
    # The class's own method: accelerate wraps each instance's in a new function, which would be compiled anew.
    return type(network).forward(network, images)


@cache
def compiled_forward(device: str) -> Callable[[torch.nn.Module, Tensor], Tensor]:
    """On a card it replays CUDA graphs, since a batch of 32 is bound by kernel launches."""
    return torch.compile(_forward, backend=BACKEND, dynamic=False, mode="reduce-overhead" if device == "cuda" else None)


@cache
def fused_augment(device: str) -> Callable[[Tensor, Tensor, int], Tensor]:
    """On a CPU augmentation is too small a part of a step to repay its compilation."""
    return torch.compile(augment, backend=BACKEND) if device == "cuda" else augment
