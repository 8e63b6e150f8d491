"""From a network's tokens, or its map of features, to one vector for each image."""

from math import isqrt

import torch
from torch import Tensor, nn

from cvrunner.core.errors import InputError

# What timm and transformers call the learned tokens that stand before the patches
CLASS_TOKENS = ("cls_token", "class_embedding")
OTHER_TOKENS = ("dist_token", "distillation_token", "reg_token", "register_tokens")


class Pooled(nn.Module):
    def __init__(self, network: nn.Module, pooling: str) -> None:
        super().__init__()
        self.network, self.pooling = network, pooling
        self.has_class_token = _count(network, CLASS_TOKENS) > 0
        self.leading = _count(network, CLASS_TOKENS + OTHER_TOKENS)
        self.has_channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> Tensor:
        tokens = getattr(self.network, "forward_features", self.network)(images)
        parts = [] if self.pooling == "mean" else [self._class_token(tokens)]
        if self.pooling != "class_token":
            parts.append(self._patches(tokens).mean(dim=1))
        # timm's transformers that were trained on the mean have their last normalisation after it.
        normalise = getattr(self.network, "fc_norm", None)
        return torch.cat([normalise(part) if normalise else part for part in parts], dim=1)

    def _class_token(self, tokens: Tensor) -> Tensor:
        if not (self.has_class_token and isinstance(tokens, Tensor) and tokens.ndim == 3):
            raise InputError(f"it has no class token for `pooling: {self.pooling}`. Use `mean`, or leave pooling out.")
        return tokens[:, 0]

    def _patches(self, tokens: Tensor) -> Tensor:
        """(batch, patches, features)"""
        if isinstance(tokens, Tensor) and tokens.ndim == 4:
            return tokens.flatten(1, 2) if self.has_channels_last else tokens.flatten(2).transpose(1, 2)
        count = tokens.shape[1] - self.leading if isinstance(tokens, Tensor) and tokens.ndim == 3 else 0
        # Images are square, so any other count includes tokens that are no patches.
        if count < 1 or isqrt(count) ** 2 != count:
            raise InputError("its output is no square of patches, so their mean cannot be taken.")
        return tokens[:, self.leading :]


def usual_pooling(network: nn.Module, output: object) -> str | None:
    """For the network that gave `output`; None if that is pooled already."""
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
        raise InputError("its output is neither features, nor tokens, nor one map of features.")
    if output.ndim == 2:
        return None
    return "class_token" if output.ndim == 3 and _count(network, CLASS_TOKENS) else "mean"


def _count(network: nn.Module, names: tuple[str, ...]) -> int:
    tokens = [value for name, value in network.named_parameters() if name.rpartition(".")[2] in names]
    return sum(each.numel() // each.shape[-1] for each in tokens)
