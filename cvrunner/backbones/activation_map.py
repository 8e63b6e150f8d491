"""Computes class activation maps of any network, as activation times gradient at its last spatial layer.

Under global average pooling and a linear head, that is the class activation map of Zhou et al. (2016). In a transformer
that is read at its class token, the layer is the one from which that token last gathers the patches.
"""

from collections.abc import Callable
from contextlib import ExitStack
from math import isqrt

import numpy as np
import torch
from torch import Tensor, nn

from cvrunner.backbones.networks import Pooled
from cvrunner.core.errors import InputError

# These add no layer of their own, and attention's (heads, tokens, tokens), which pass through them, look like a map.
PASS_THROUGH_LAYERS = (nn.Identity, nn.Dropout, nn.Softmax)


def activation_maps(
    network: nn.Module, image: Tensor, head: Callable[[Tensor], Tensor] = lambda output: output
) -> np.ndarray:
    """Returns (width, side, side) maps of what each position adds to each logit, beyond the image's average position.

    `image` is (1, 3, size, size), and `head` turns the network's output into (1, width) logits.
    """
    activations: list[Tensor] = []

    def record_output(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and not isinstance(module, PASS_THROUGH_LAYERS):
            activations.append(output)

    network.eval().requires_grad_(False)
    prefix_tokens = Pooled(network, "mean").prefix_tokens
    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(record_output))
        logits = head(network(image.clone().requires_grad_()))[0]
    for activation in (each for each in reversed(activations) if _spatial_map(each, prefix_tokens) is not None):
        gradients = [
            torch.autograd.grad(logit, activation, retain_graph=True, materialize_grads=True)[0] for logit in logits
        ]
        products = [gradient * activation.detach() for gradient in gradients]
        maps = torch.stack([_spatial_map(product, prefix_tokens) for product in products])  # type: ignore[misc]
        if maps.any():
            return (maps - maps.mean(dim=(1, 2), keepdim=True)).cpu().numpy()
    raise InputError("No layer of this network has a square feature map that bears on its logits, so there is no map.")


def _spatial_map(values: Tensor, prefix_tokens: int) -> Tensor | None:
    """Returns the (side, side) sum over the channels, or None unless these are one image's feature map or tokens."""
    match values.shape:
        case (1, _, height, width) if height == width > 1:
            return values[0].sum(dim=0)
        case (1, height, width, _) if height == width > 1:
            return values[0].sum(dim=2)
        case (1, tokens, _):
            for patches in (tokens - prefix_tokens, tokens):
                if patches > 1 and (side := isqrt(patches)) ** 2 == patches:
                    return values[0, -patches:].sum(dim=1).reshape(side, side)
    return None
