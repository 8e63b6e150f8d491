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
from cvrunner.backbones.openvino_network import OpenVinoNetwork
from cvrunner.cluster.node import kept
from cvrunner.core.errors import TaskError
from cvrunner.models.dataset import EVALUATION_BATCH
from cvrunner.models.device import accelerated

Weights = bytes | Path  # a file is read only if the network has to be built


@contextmanager
def frozen_network(
    backbone: Backbone, precision: str, weights: Weights, gpu: bool, runtime: str = "torch"
) -> Iterator[tuple[torch.nn.Module, Accelerator]]:
    """Yields the network on its device. Call it within the accelerator's `autocast`."""

    def prepared() -> torch.nn.Module:
        network = build(backbone, weights.read_bytes() if isinstance(weights, Path) else weights).eval()
        if gpu or backbone.is_volumetric:
            return channels_last(network).to(accelerator.device)
        shape = EVALUATION_BATCH["cpu"], 3, backbone.image_size, backbone.image_size
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        if runtime == "openvino":
            return OpenVinoNetwork(network, noise, precision)
        # In bf16 fused weights round differently, by enough to move a stored run's probabilities by 0.05.
        return channels_last(fuse_batch_norm(network, noise[:1]) if precision == "fp32" else network)

    with accelerated(gpu, precision) as accelerator:
        key = f"{backbone.key(precision)} in {runtime} on {accelerator.device} with {torch.get_num_threads()} threads"
        yield kept(key, prepared), accelerator


def require_finite_features(features: np.ndarray) -> np.ndarray:
    if not np.isfinite(features).all():
        raise TaskError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
    return features
