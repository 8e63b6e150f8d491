"""Augments a batch of scans on the training device. Nothing is mirrored unless a flip is asked for."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from cvrunner.models.fit import Recipe


def draw(random: np.random.Generator, count: int, recipe: Recipe, extent: np.ndarray, tilt: float) -> np.ndarray:
    """Returns for each scan a (3, 4) affine map from new places to old, and a gain and an offset, as 14 numbers.

    The grid has this `extent` from left to right, top to bottom and slice to slice. Out of the slices' plane, a
    rotation has only the share `tilt` of its range, because thick slices would blur.
    """
    angles = recipe.rotation_degrees * random.uniform(-1, 1, (count, 3)) * [tilt, tilt, 1]
    side = np.sqrt(recipe.min_crop_area)
    zoom = side ** random.uniform(-1, 1, (count, 1, 1))
    shift = (1 - side) * random.uniform(-1, 1, (count, 3))
    flips = np.where(random.random((count, 3)) < [*recipe.flips, 0], -1, 1)
    # The rotation is rigid in millimetres, whereas each of the grid's axes runs from -1 to 1.
    linear = (
        zoom
        * flips[:, :, None]
        * Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        * extent
        / extent[:, None]
    )
    gain, offset = recipe.colour_jitter * random.uniform(-1, 1, (2, count))
    affine = np.concatenate([linear, shift[:, :, None]], axis=2).reshape(count, 12)
    return np.column_stack([affine, 1 + gain, offset / 2]).astype(np.float32)


def augment(scans: Tensor, drawn: Tensor, is_volume: bool) -> Tensor:
    """Augments (scans, slices, channels, height, width) values from 0 to 1. Single slices stay in their planes."""
    affine, gain, offset = drawn[:, :12].unflatten(1, (3, 4)), drawn[:, 12], drawn[:, 13]
    if is_volume:
        volumes = scans.transpose(1, 2)
        moved = grid_sample(volumes, affine_grid(affine, list(volumes.shape), False), align_corners=False).transpose(
            1, 2
        )
    else:
        planes, in_plane = scans.flatten(1, 2), torch.cat([affine[:, :2, :2], affine[:, :2, 3:]], dim=2)
        moved = grid_sample(planes, affine_grid(in_plane, list(planes.shape), False), align_corners=False).view_as(
            scans
        )
    return torch.addcmul(offset.view(-1, 1, 1, 1, 1), moved, gain.view(-1, 1, 1, 1, 1)).clamp_(0, 1)
