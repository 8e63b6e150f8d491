"""A slice of a scan, as it is drawn."""

from dataclasses import dataclass

import numpy as np

# The patient's side at the left, the right, the top and the bottom of a slice
SIDES = {"axial": "RLAP", "coronal": "RLSI", "sagittal": "APSI"}


@dataclass(frozen=True)
class ShownSlice:
    values: np.ndarray  # (channels, height, width), from 0 to 1
    channels: list[str]
    mask: np.ndarray | None
    plane: str
    number: int | None  # of the scan's nearest slice, from 1; None outside the scan
    pixel_size: tuple[float, float]  # the width and the height, in millimetres
