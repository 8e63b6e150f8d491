"""Measures a cohort's images and features, so that an external validation can say where new ones differ."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvrunner.audit.duplicates import ImageSummary
from cvrunner.evaluation.shift import PIXEL_COLUMNS, Moments, moments_of

if TYPE_CHECKING:
    from cvrunner.inputs.interface import Input


def pixel_columns(summaries: Sequence[ImageSummary]) -> dict[str, np.ndarray]:
    red, green, blue = np.array([each.colour for each in summaries]).T
    sides, contrasts = zip(*((max(each.size), each.contrast) for each in summaries), strict=True)
    values = sides, (red + green + blue) / 3, contrasts, red - green, blue - green
    return {name: np.array(each, np.float32) for name, each in zip(PIXEL_COLUMNS, values, strict=True)}


def feature_moments(inputs: Iterable["Input"], images: pd.DataFrame, rows: np.ndarray) -> list[Moments]:
    """Sums up the stored features of these indexed inputs. `images` are these `rows` of those that they indexed."""
    found = ((each.arm, each.stored_features(rows)) for each in inputs)
    return [
        moments_of("inputs", f"features of {arm}", values, images["patient"])
        for arm, values in found
        if values is not None
    ]
