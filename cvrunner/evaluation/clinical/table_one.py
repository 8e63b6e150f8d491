"""The paper's Table 1: who is in the cohort, by class."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cvrunner.core.phrases import naturally_sorted
from cvrunner.core.units import unit_columns, unit_noun, unit_numbers, units_of
from cvrunner.evaluation.clinical.characteristics import MAX_CATEGORIES, Characteristic, characteristic
from cvrunner.evaluation.clinical.subgroups import count_columns
from cvrunner.targets.interface import Target

MEDIAN = "median (quartiles)"
NOT_LISTED = "(not listed: its values could name a patient)"

# A row is a characteristic, its level, and a function from a mask of units to the cell.
Row = tuple[str, str, Callable[[np.ndarray], str]]


def cohort_table(
    images: pd.DataFrame,
    target: Target,
    columns: pd.DataFrame | None = None,
    site_column: str | None = None,
    row_noun: str = "image",
) -> pd.DataFrame:
    """Returns the table as text. A percentage is of the column's units, those with a missing value included."""
    units = units_of(images)
    entries = list(_rows_of_sizes(images, units, f"{row_noun}s"))
    if site_column:
        sites = characteristic(units, images, site_column).raw
        entries += [(site_column, site, _share(sites == site)) for site in naturally_sorted(sites)]
    if columns is not None:
        for name in columns.columns.difference([*unit_columns(images), site_column], sort=False):
            entries += _rows_of_characteristic(characteristic(units, columns, name))
    labels = units["label"].to_numpy()
    masks = [labels >= 0, *(labels == label for label in range(len(target.classes)))]
    rows = [(name, level, *map(cell, masks)) for name, level, cell in entries]
    return pd.DataFrame(rows, columns=["characteristic", "level", "all", *count_columns(target)])


def _rows_of_sizes(images: pd.DataFrame, units: pd.DataFrame, rows: str) -> Iterator[Row]:
    """A patient or a group with units of two classes counts under each."""
    noun, unit = unit_noun(units), unit_numbers(images)
    if noun == "unit":
        yield "units", "", lambda among: f"{among.sum():,}"
    yield "patients", "", lambda among: f"{units.loc[among, 'patient'].nunique():,}"
    if units["group"].nunique() != units["patient"].nunique():
        yield "groups", "", lambda among: f"{units.loc[among, 'group'].nunique():,}"
    yield rows, "", _total(np.bincount(unit))
    if len(images) > len(units):
        yield f"{rows} per {noun}", MEDIAN, _median(pd.Series(np.bincount(unit)))
    if 1 < len(names := naturally_sorted(images["magnification"])) <= MAX_CATEGORIES:
        for name in names:
            yield rows, name, _total(np.bincount(unit, images["magnification"] == name))


def _rows_of_characteristic(column: Characteristic) -> Iterator[Row]:
    if column.is_identifying:
        yield column.name, NOT_LISTED, lambda _: ""
        return
    if column.is_numeric:
        yield column.name, MEDIAN, _median(column.numbers)
    categories = column.categories()
    for level in categories.cat.categories:
        yield column.name, level, _share(categories == level)


def _total(counts: np.ndarray) -> Callable[[np.ndarray], str]:
    return lambda among: f"{counts[among].sum():,.0f}"


def _share(has: pd.Series) -> Callable[[np.ndarray], str]:
    return lambda among: f"{has[among].sum():,} ({100 * has[among].mean():.0f} %)" if among.any() else "0"


def _median(numbers: pd.Series) -> Callable[[np.ndarray], str]:
    def cell(among: np.ndarray) -> str:
        if not numbers[among].count():
            return ""
        return "{} ({} to {})".format(*map(_rounded, numbers[among].quantile([0.5, 0.25, 0.75])))

    return cell


def _rounded(value: float) -> str:
    """Rounds to three significant digits, or to a whole number."""
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return text.replace("-", "−")
