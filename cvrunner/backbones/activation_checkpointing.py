"""Has a network compute its blocks' activations again in the backward pass, instead of keeping them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from cvrunner.backbones.last_blocks import blocks_of
from cvrunner.core.errors import TaskError


def checkpoint_activations(network: nn.Module) -> None:
    """Changes no result, and no name of a weight."""
    if not (blocks := list(blocks_of(network))):
        raise TaskError("cvrunner finds no blocks in this network, so `activation_checkpointing` cannot be used.")
    for block in blocks:
        block.forward = partial(_checkpointed, block, block.forward)


def _checkpointed(block: nn.Module, forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **named)
    return checkpoint(
        forward, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _on_copied_buffers(block)), **named
    )


@contextmanager
def _on_copied_buffers(block: nn.Module) -> Iterator[None]:
    """Keeps batch normalisation from counting a batch twice in its running statistics."""
    buffers = [(module, *each) for module in block.modules() for each in module.named_buffers(recurse=False)]
    for module, name, buffer in buffers:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
