"""Runs a frozen backbone, which a process builds and uploads once for all the tasks that embed with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from cvrunner.backbones.backbone import Backbone
from cvrunner.backbones.fuse_batch_norm import fuse_batch_norm
from cvrunner.backbones.networks import build, channels_last
from cvrunner.cluster.node import kept
from cvrunner.core.errors import TaskError
from cvrunner.models.device import accelerated

Weights = bytes | Path  # a file is read only if the network has to be built


@contextmanager
def frozen_network(
    backbone: Backbone, precision: str, weights: Weights, gpu: bool
) -> Iterator[tuple[torch.nn.Module, Accelerator]]:
    """Yields the network on its device. Call it within the accelerator's `autocast`."""

    def prepared() -> torch.nn.Module:
        network = build(backbone, weights.read_bytes() if isinstance(weights, Path) else weights).eval()
        # In bf16 fused weights round differently, by enough to move a stored run's probabilities by 0.05.
        if not gpu and precision == "fp32" and not backbone.is_volumetric:
            shape, generator = (1, 3, backbone.image_size, backbone.image_size), torch.Generator().manual_seed(0)
            network = fuse_batch_norm(network, torch.randn(shape, generator=generator))
        return channels_last(network).to(accelerator.device)

    with accelerated(gpu, precision) as accelerator:
        yield kept(f"{backbone.key(precision)} on {accelerator.device}", prepared), accelerator


def require_finite_features(features: np.ndarray) -> np.ndarray:
    if not np.isfinite(features).all():
        raise TaskError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
    return features
