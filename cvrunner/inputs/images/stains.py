"""Varies the stains of H&E images, as Tellez and others (2018) do."""

import numpy as np
import torch
from torch import Tensor

# Ruifrok and Johnston's optical densities of haematoxylin, eosin and DAB, in red, green and blue
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def draw_stains(random: np.random.Generator, images: int, jitter: float) -> np.ndarray:
    """Returns (images, 4, 3) affine maps of optical density, which scale and shift each stain by up to `jitter`."""
    scales, shifts = random.uniform(-jitter, jitter, (2, images, 1, 3))
    return (np.concatenate([np.linalg.inv(STAINS) * (1 + scales), shifts], axis=1) @ STAINS).astype(np.float32)


def restained(images: Tensor, maps: Tensor) -> Tensor:
    """Applies each image's map to (batch, 3, size, size) values from 0 to 255."""
    densities = -torch.log((images + 1) / 256)
    changed = torch.einsum("bchw,bcd->bdhw", densities, maps[:, :3]) + maps[:, 3, :, None, None]
    return (256 * torch.exp(-changed) - 1).clamp(0, 255)
