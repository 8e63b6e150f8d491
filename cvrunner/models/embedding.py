"""The features of a frozen backbone."""

import numpy as np
import torch

from cvrunner.core.errors import TaskError
from cvrunner.models.backbone import Backbone
from cvrunner.models.device import accelerated
from cvrunner.models.feed import Feed
from cvrunner.models.networks import build
from cvrunner.sources.pixel_cache import PixelCache


def embed(
    backbone: Backbone, precision: str, rows: np.ndarray, pixels: PixelCache, weights: bytes, gpu: bool
) -> np.ndarray:
    """(rows, features)"""
    with accelerated(gpu, precision) as accelerator:
        network = accelerator.prepare(build(backbone, weights).to(memory_format=torch.channels_last))
        features = Feed(pixels, backbone, accelerator.device).predict(network, rows)
    if not np.isfinite(features).all():
        raise TaskError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
    return features
