"""Recognises segmentation masks, which data sets keep beside their images and in the same formats."""

import re
from pathlib import Path

import numpy as np

from cvrunner.sources.tissue import FEW_VALUES, sampling_step

WORDS = r"(seg|segmentation|mask|label|labelmap|annotation|truth|gtv?|roi)s?"
MASK_FILE = re.compile(rf"{WORDS}(?![a-z])", re.IGNORECASE)
MASK_FOLDER = re.compile(rf"(.*[ _-])?{WORDS}(tr|ts)?", re.IGNORECASE)  # nnU-Net has labelsTr and labelsTs
JPEG_ERROR = 16  # in grey levels
MAX_LABELS = 128


def is_named_like_a_mask(path: Path) -> bool:
    """Returns whether the file's name, or that of a folder in this relative path, says that it is a mask."""
    return bool(MASK_FILE.search(path.name)) or any(map(MASK_FOLDER.fullmatch, path.parts[:-1]))


def is_label_map(values: np.ndarray) -> bool:
    """Returns whether an image is a few even regions on a ground of 0, which is a mask whatever its name."""
    step = sampling_step(values)
    sample = values[::step, ::step]
    return bool(sample.min() == 0 and _is_even(sample).mean() >= 0.8 and len(np.unique(sample)) <= FEW_VALUES)


def may_be_label_map(values: np.ndarray) -> bool:
    """Returns whether an image's pixels agree with a name that says that it is a mask.

    This also admits an atlas of many labels, and a mask in black and white that JPEG has blurred.
    """
    labels, labelled = np.unique(values), values != 0
    if len(labels) <= FEW_VALUES:
        return bool(labels[0] == 0 or (labels[-1] <= FEW_VALUES and (labels % 1 == 0).all()))
    if len(labels) <= MAX_LABELS and labelled.mean() < 0.95 and _is_even(values)[labelled].mean() >= 0.5:
        return True
    black, white = (np.mean(np.abs(values.astype(np.float32) - end) <= JPEG_ERROR) for end in (0, 255))
    return bool(min(black, white) > 2 * (1 - black - white))


def _is_even(values: np.ndarray) -> np.ndarray:
    """Returns which pixels equal the one above them and the one to their left."""
    return (values == np.roll(values, 1, axis=0)) & (values == np.roll(values, 1, axis=1))
