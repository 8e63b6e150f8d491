"""Finds where new patients differ from those that a model was developed on.

The development cohort is known only by means and standard deviations, so that an exported model can carry them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.stats import t as student

from cvrunner.cohort.covariates import as_categories, number_table
from cvrunner.evaluation.clinical.characteristics import MISSING, Characteristic

Source = Literal["columns", "inputs", "predictions"]
# Of fewer patients, a mean or a share would say too much of each.
MIN_PATIENTS = 5
# A shift is a standardised difference of at least this size that chance cannot explain.
LEAST_SHIFT, ALPHA = 0.5, 0.05
# Many features have shifted together where this share of them has.
SHARE_SHIFTED = 0.1
# The columns of images.parquet, and what a report calls them
PIXEL_COLUMNS = {
    "pixels:side": "longer side of the images, in pixels",
    "pixels:brightness": "brightness of the images, from 0 to 255",
    "pixels:contrast": "contrast of the images",
    "pixels:red": "colour of the images: red minus green",
    "pixels:blue": "colour of the images: blue minus green",
}
ARM_COLUMNS = {
    "bag_size": "instances in a bag of {}",
    "voxel_mm": "pixel size of the scans of {}, in mm",
    "thickness_mm": "slice spacing of the scans of {}, in mm",
    "brightest": "percentile 99.5 of the scans of {}",
    "mask_ml": "mask volume of {}, in mL",
}
SHIFT_COLUMNS = [
    *("source", "name", "level", "development_mean", "development_sd", "mean", "sd"),
    *("standardised_difference", "features", "features_shifted", "shifted"),
]


class Moments(BaseModel, frozen=True):
    """These are the mean and the standard deviation over patients of one quantity, or of each of many features."""

    source: Source
    name: str
    level: str = ""  # of a category, whose share is the mean
    patients: int
    mean: list[float]
    sd: list[float]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.name, self.level


def moments_of(source: Source, name: str, values: Any, patients: pd.Series, level: str = "") -> Moments:
    """Returns the moments of (rows,) or (rows, features) values. Each patient counts once, and NaN not at all."""
    means = pd.DataFrame(np.asarray(values, float)).groupby(patients.to_numpy()).mean()
    mean, sd = (np.nan_to_num(each.to_numpy(np.float32)).tolist() for each in (means.mean(), means.std()))
    return Moments(source=source, name=name, level=level, patients=int(means.count().median()), mean=mean, sd=sd)


def column_moments(columns: pd.DataFrame, names: Sequence[str]) -> Iterator[Moments]:
    """Sums up each number and each common category of the development cohort's columns."""
    for column in (Characteristic(name, columns[name], columns["patient"]) for name in names):
        if column.is_identifying:
            continue
        common = column.patient_counts.index[column.patient_counts >= MIN_PATIENTS].to_series()
        levels = [""] if column.is_numeric else sorted(as_categories(common))
        levels = levels[-1:] if len(column.patient_counts) == 2 else levels  # the other's share would say the same
        yield from (_of_column(column, level) for level in (*levels, MISSING))


def column_moments_like(columns: pd.DataFrame, development: Sequence[Moments]) -> list[Moments]:
    """Sums up a new cohort's columns as the development cohort's were, as far as it has them."""
    wanted = [each for each in development if each.source == "columns" and each.name in columns]
    read = {each.name: Characteristic(each.name, columns[each.name], columns["patient"]) for each in wanted}
    return [_of_column(read[each.name], each.level) for each in wanted]


def _of_column(column: Characteristic, level: str) -> Moments:
    is_blank = column.cells == ""
    values = is_blank if level == MISSING else (as_categories(column.cells) == level).mask(is_blank)
    return moments_of("columns", column.name, values if level else column.numbers, column.patients, level)


def row_moments(images: pd.DataFrame, arms: Iterable[str]) -> list[Moments]:
    """Sums up what the audit has measured of each row. A run of an earlier release measured no pixels."""
    of_arms = {f"{column}:{arm}": name.format(arm) for arm in arms for column, name in ARM_COLUMNS.items()}
    named = (PIXEL_COLUMNS | of_arms).items()
    return [moments_of("inputs", name, images[column], images["patient"]) for column, name in named if column in images]


def wide_moments(columns: pd.DataFrame, numbers_of_arms: Mapping[str, Sequence[str]]) -> list[Moments]:
    """Sums up each arm of many columns, such as radiomic features, as one quantity."""
    return [
        moments_of("inputs", f"columns of {arm}", number_table(columns[list(names)]), columns["patient"])
        for arm, names in numbers_of_arms.items()
    ]


def shift_table(development: Sequence[Moments], new: Sequence[Moments]) -> pd.DataFrame:
    """Returns a row for each quantity that both cohorts have, unless it is one constant in both.

    Welch's test must also find a shift, under Bonferroni's correction for the rows and for a row's features. Of many
    features, the standardised difference is the median size.
    """
    own = {each.key: each for each in new}
    pairs = [(each, own[each.key]) for each in development if each.key in own]
    pairs = [(old, new) for old, new in pairs if min(old.patients, new.patients) > 1]
    pairs = [(old, new) for old, new in pairs if any(old.sd) or any(new.sd) or old.mean != new.mean]
    return pd.DataFrame([_shift(old, new, ALPHA / len(pairs)) for old, new in pairs], columns=SHIFT_COLUMNS)


def _shift(old: Moments, new: Moments, alpha: float) -> tuple:
    change, variances = np.subtract(new.mean, old.mean), np.square([old.sd, new.sd])
    sizes = np.array([[old.patients], [new.patients]])
    of_means = variances / sizes
    with np.errstate(divide="ignore", invalid="ignore"):
        differences = np.where(change == 0, 0, change / np.sqrt(variances.mean(axis=0)))
        df = of_means.sum(axis=0) ** 2 / (of_means**2 / (sizes - 1)).sum(axis=0)
        p = 2 * student.sf(np.abs(change) / np.sqrt(of_means.sum(axis=0)), np.nan_to_num(df, nan=1))
    shifted, count = int(np.sum((np.abs(differences) >= LEAST_SHIFT) & (p < alpha / len(p)))), len(p)
    if count == 1:
        return *old.key, *old.mean, *old.sd, *new.mean, *new.sd, differences[0], 1, shifted, bool(shifted)
    return *old.key, *[np.nan] * 4, np.median(np.abs(differences)), count, shifted, shifted >= SHARE_SHIFTED * count
