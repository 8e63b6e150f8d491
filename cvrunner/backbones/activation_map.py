"""Class activation maps of any network: activation times gradient, at the last layer that still tells places apart.

Under global average pooling and a linear head, that is the class activation map of Zhou et al. (2016). In a transformer
that is read at its class token, the layer is the one from which that token last gathers the patches.
"""

from collections.abc import Callable
from math import isqrt

import numpy as np
import torch
from torch import Tensor, nn

from cvrunner.backbones.encoders.pooling import Pooled
from cvrunner.core.errors import InputError

# These add no layer of their own, and attention's (heads, tokens, tokens), which pass through them, look like a map.
PASSING = (nn.Identity, nn.Dropout, nn.Softmax)


def activation_maps(
    network: nn.Module, image: Tensor, head: Callable[[Tensor], Tensor] = lambda output: output
) -> np.ndarray:
    """(width, side, side): what each place adds to each logit, beyond the image's average place.

    `image` is (1, 3, size, size), and `head` turns the network's output into (1, width) logits.
    """
    layers: list[Tensor] = []

    def note(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and not isinstance(module, PASSING):
            layers.append(output)

    network.eval().requires_grad_(False)
    leading = Pooled(network, "mean").leading
    hooks = [module.register_forward_hook(note) for module in network.modules()]
    try:
        logits = head(network(image.clone().requires_grad_()))[0]
    finally:
        for hook in hooks:
            hook.remove()
    for layer in (each for each in reversed(layers) if _by_place(each, leading) is not None):
        slopes = [torch.autograd.grad(logit, layer, retain_graph=True, materialize_grads=True)[0] for logit in logits]
        maps = torch.stack([_by_place(slope * layer.detach(), leading) for slope in slopes])  # type: ignore[misc]
        if maps.any():
            return (maps - maps.mean(dim=(1, 2), keepdim=True)).cpu().numpy()
    raise InputError("No layer of this network has a square of places that bears on its logits, so there is no map.")


def _by_place(values: Tensor, leading: int) -> Tensor | None:
    """(side, side): summed over the channels. None unless this is one image's map, or its tokens."""
    match values.shape:
        case (1, _, height, width) if height == width > 1:
            return values[0].sum(dim=0)
        case (1, height, width, _) if height == width > 1:
            return values[0].sum(dim=2)
        case (1, tokens, _):
            for places in (tokens - leading, tokens):
                if places > 1 and (side := isqrt(places)) ** 2 == places:
                    return values[0, -places:].sum(dim=1).reshape(side, side)
    return None
