"""The features of a frozen backbone."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from cvrunner.core.errors import TaskError
from cvrunner.models.backbone import Backbone
from cvrunner.models.device import accelerated
from cvrunner.models.feed import Feed
from cvrunner.models.fuse_batch_norm import folded
from cvrunner.models.networks import build
from cvrunner.sources.pixel_cache import PixelCache

# The last network that embedded on this process's CPU, by its key: a cohort's images come in many tasks.
_ready: dict[str, torch.nn.Module] = {}


def embed(
    backbone: Backbone, precision: str, rows: np.ndarray, pixels: PixelCache, weights: bytes, gpu: bool
) -> np.ndarray:
    """(rows, features)"""
    (features,) = embed_each(backbone, precision, [(rows, pixels)], weights, gpu)
    return features


def embed_each(
    backbone: Backbone, precision: str, parts: Iterable[tuple[np.ndarray, PixelCache]], weights: bytes, gpu: bool
) -> Iterator[np.ndarray]:
    """(rows, features) of each part, from a network that is built once."""
    with accelerated(gpu, precision) as accelerator:
        network = build(backbone, weights) if gpu else _for_a_cpu(backbone, precision, weights)
        network.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for rows, pixels in parts:
            # One block for all batches, within which autocast converts each weight only once.
            with accelerator.autocast():
                features = Feed(pixels, backbone, accelerator.device).predict(network, rows)
            if not np.isfinite(features).all():
                raise TaskError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
            yield features


def _for_a_cpu(backbone: Backbone, precision: str, weights: bytes) -> torch.nn.Module:
    if (key := backbone.key(precision)) not in _ready:
        _ready.clear()
        noise = torch.randn(1, 3, backbone.image_size, backbone.image_size, generator=torch.Generator().manual_seed(0))
        network = build(backbone, weights)
        # In bf16 folded weights round differently, by enough to move a stored run's probabilities by 0.05.
        _ready[key] = folded(network, noise) if precision == "fp32" else network
    return _ready[key]
