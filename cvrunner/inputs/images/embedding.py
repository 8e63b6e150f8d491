"""Computes the features of a frozen backbone."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from cvrunner.backbones.backbone import Backbone
from cvrunner.backbones.fuse_batch_norm import fuse_batch_norm
from cvrunner.backbones.networks import build
from cvrunner.core.errors import TaskError
from cvrunner.inputs.images.dataset import ImageDataset
from cvrunner.models.device import accelerated
from cvrunner.sources.pixel_cache import PixelCache

# This keeps the last network that embedded on this process's CPU, because a cohort's images come in many tasks.
_ready: dict[str, torch.nn.Module] = {}


def embed(
    backbone: Backbone, precision: str, rows: np.ndarray, pixels: PixelCache, weights: bytes, gpu: bool
) -> np.ndarray:
    """Returns the (rows, features) of these images."""
    (features,) = embed_each(backbone, precision, [(rows, pixels)], weights, gpu)
    return features


def embed_each(
    backbone: Backbone, precision: str, parts: Iterable[tuple[np.ndarray, PixelCache]], weights: bytes, gpu: bool
) -> Iterator[np.ndarray]:
    """Yields the (rows, features) of each part, from a network that is built once."""
    with accelerated(gpu, precision) as accelerator:
        network = build(backbone, weights) if gpu else _for_a_cpu(backbone, precision, weights)
        network.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for rows, pixels in parts:
            # One block serves all batches, within which autocast converts each weight only once.
            with accelerator.autocast():
                features = ImageDataset(pixels, backbone).predict(network, rows, accelerator.device)
            if not np.isfinite(features).all():
                raise TaskError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
            yield features


def _for_a_cpu(backbone: Backbone, precision: str, weights: bytes) -> torch.nn.Module:
    if (key := backbone.key(precision)) not in _ready:
        _ready.clear()
        noise = torch.randn(1, 3, backbone.image_size, backbone.image_size, generator=torch.Generator().manual_seed(0))
        network = build(backbone, weights)
        # In bf16 fused weights round differently, by enough to move a stored run's probabilities by 0.05.
        _ready[key] = fuse_batch_norm(network, noise) if precision == "fp32" else network
    return _ready[key]
