"""The study's augmentation on whole batches: drawn on the host, applied on the training device.

The draws follow torchvision's RandomResizedCrop, flips, RandomRotation and ColorJitter. Crop, flips and rotation are
one bilinear resampling. An image that is scored whole is never cropped: its box lies around it, and not within it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from cvrunner.models.device import COMPILE_BACKEND
from cvrunner.models.fit import Recipe
from cvrunner.sources.framing import CROP, Framing
from cvrunner.sources.pixel_cache import MAX_CROP_RATIO, PixelIndex

CROP_ATTEMPTS = 10
BRIGHTNESS, CONTRAST, SATURATION = range(3)


@dataclass(frozen=True)
class AugmentParameters:
    """Each array has a row for each image."""

    is_cropped: bool  # so that the corners which a rotation brings in are black; otherwise they continue the padding
    boxes: np.ndarray  # top, left, height, width, in the original's pixels
    flips: np.ndarray  # horizontal, vertical
    angles: np.ndarray  # degrees, anticlockwise
    colour_order: np.ndarray  # a permutation of BRIGHTNESS, CONTRAST, SATURATION
    colour_factors: np.ndarray  # in that order


def draw(random: np.random.Generator, shapes: np.ndarray, recipe: Recipe, framing: Framing = CROP) -> AugmentParameters:
    count = len(shapes)
    seen = np.repeat(shapes.max(axis=1, keepdims=True), 2, axis=1) if framing.fit == "stretch" else shapes
    boxes = None if framing.is_whole else _draw_boxes(random, seen, recipe.min_crop_area)
    flips = random.random((count, 2)) < recipe.flips
    angles = random.uniform(-recipe.rotation_degrees, recipe.rotation_degrees, count)
    if boxes is None:
        boxes = _draw_boxes_around(random, seen, recipe.min_crop_area, flips, angles)
    return AugmentParameters(
        is_cropped=not framing.is_whole,
        boxes=boxes * np.tile(shapes / seen, 2),
        flips=flips,
        angles=angles,
        colour_order=random.permuted(np.tile(np.arange(3), (count, 1)), axis=1),
        colour_factors=random.uniform(1 - recipe.colour_jitter, 1 + recipe.colour_jitter, (count, 3)),
    )


def _draw_boxes(random: np.random.Generator, shapes: np.ndarray, min_area: float) -> np.ndarray:
    attempts = (len(shapes), CROP_ATTEMPTS)
    area = shapes.prod(axis=1, keepdims=True) * random.uniform(min_area, 1, attempts)
    ratio = MAX_CROP_RATIO ** random.uniform(-1, 1, attempts)
    sizes = np.sqrt(np.stack([area / ratio, area * ratio], axis=2)).round()
    fits = ((sizes > 0) & (sizes <= shapes[:, None])).all(axis=2)
    size = sizes[np.arange(len(shapes)), fits.argmax(axis=1)]
    corner = np.floor(random.random(size.shape) * (shapes - size + 1))
    # When no attempt fits, the crop is the centre. That is most draws on a 700 × 460 image.
    central = np.minimum(shapes, (shapes[:, ::-1] * MAX_CROP_RATIO).round())
    return np.where(
        fits.any(axis=1, keepdims=True), np.hstack([corner, size]), np.hstack([(shapes - central) // 2, central])
    )


def _draw_boxes_around(
    random: np.random.Generator, shapes: np.ndarray, min_area: float, flips: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Returns squares that still hold all of each image once they are flipped and turned.

    The image shrinks to `min_area` of its area at most, or as far as its angle demands, and shifts in the room left.
    """
    cos, sin = np.cos(np.radians(angles)), np.sin(np.radians(angles))
    turned = (np.abs(cos)[:, None] * shapes + np.abs(sin)[:, None] * shapes[:, ::-1]).max(axis=1)
    side = np.maximum(shapes.max(axis=1) / np.sqrt(random.uniform(min_area, 1, len(shapes))), turned)
    down, across = random.uniform(-0.5, 0.5, (2, len(shapes))) * (side - turned)
    # The shift is drawn along the output's axes, and `augment` turns and flips those into the image's.
    shift = np.column_stack([sin * across + cos * down, cos * across - sin * down]) * np.where(flips[:, ::-1], -1, 1)
    return np.column_stack([(shapes - side[:, None]) / 2 + shift, side, side])


def coefficients(draws: AugmentParameters, index: PixelIndex, rows: np.ndarray) -> np.ndarray:
    """Returns the (rows, 18) numbers that `augment` needs, so that the draws cross to the device as one array."""
    scale = index.resized[rows] / index.original[rows]
    half = draws.boxes[:, 2:] * scale / 2
    centre = draws.boxes[:, :2] * scale + half - (index.resized[rows] - index.stored[rows]) / 2
    signed_half = half[:, ::-1] * np.where(draws.flips, -1, 1)
    turn = np.radians(draws.angles)
    rest = 1 - draws.colour_factors
    return np.column_stack(
        [
            np.cos(turn),
            np.sin(turn),
            centre[:, ::-1],
            signed_half,
            index.stored[rows][:, ::-1],
            np.full(len(rows), 1 if draws.is_cropped else 2),  # no corner is as far as 2 from the centre
            draws.colour_factors,
            rest * (draws.colour_order == CONTRAST),
            rest * (draws.colour_order == SATURATION),
        ]
    ).astype(np.float32)


def augment(canvases: Tensor, numbers: Tensor, size: int) -> Tensor:
    """Turns uint8 (batch, height, width, 3) canvases into float (batch, 3, size, size) images from 0 to 255."""
    cos, sin, centre_x, centre_y, half_x, half_y, width, height, black_beyond = numbers[:, :9].T[..., None, None]
    steps = (torch.arange(size, device=canvases.device) * 2 + 1) / size - 1
    u = cos * steps - sin * steps[:, None]
    v = sin * steps + cos * steps[:, None]
    # Clamped to the image, so that no pixel blends with the canvas around it.
    x = torch.minimum((centre_x + half_x * u).clamp_(min=0.5), width - 0.5)
    y = torch.minimum((centre_y + half_y * v).clamp_(min=0.5), height - 0.5)
    grid = torch.stack([x * (2 / canvases.shape[2]) - 1, y * (2 / canvases.shape[1]) - 1], dim=3)
    images = grid_sample(canvases.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    images *= (torch.maximum(u.abs(), v.abs()) <= black_beyond)[:, None]

    # Each colour step blends the image with black, its mean grey, or its own grey.
    for factor, of_mean, of_grey in numbers[:, 9:].reshape(-1, 3, 3).permute(2, 1, 0)[..., None, None, None]:
        grey = (0.299 * images[:, :1]).add_(images[:, 1:2], alpha=0.587).add_(images[:, 2:], alpha=0.114)
        images.mul_(factor).add_(of_grey * grey + of_mean * grey.mean((2, 3), keepdim=True)).clamp_(0, 255)
    return images


@cache
def compiled_augment(device: str) -> Callable[[Tensor, Tensor, int], Tensor]:
    """Compiles only for a GPU, because on a CPU augmentation is too small a part of a step to repay it."""
    return torch.compile(augment, backend=COMPILE_BACKEND) if device == "cuda" else augment
