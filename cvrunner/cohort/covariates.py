"""The other columns of a cohort's tables, such as age and sex: one value a unit, as numbers or as categories."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cvrunner.cohort.labels import normalise_label
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted, truncated_list
from cvrunner.core.units import unit_columns, unit_names, unit_numbers, units_of

MAX_CATEGORIES = 100
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,2})?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def unit_covariates(images: pd.DataFrame, cells: pd.DataFrame, of_patients: pd.DataFrame | None) -> pd.DataFrame | None:
    """Returns the ids and covariates of each unit, in the order of `units_of`.

    `cells` has one row an image, and its blanks become null.
    """
    if cells.columns.empty and of_patients is None:
        return None
    table = units_of(images)[unit_columns(images)]
    if of_patients is not None:
        others = of_patients.drop(columns=cells.columns, errors="ignore").rename(columns={"unit": "unit column"})
        table = table.merge(others, on="patient", how="left")
    return table.assign(
        **{name: _one_value_per_unit(column.replace("", None), images) for name, column in cells.items()}
    )


def _one_value_per_unit(cells: pd.Series, images: pd.DataFrame) -> pd.Series:
    """Returns one value a unit. Numbers that differ between a unit's images, as an age may, are averaged."""
    unit = unit_numbers(images)
    first = cells.groupby(unit).first().astype("str")
    differs = as_categories(cells).groupby(unit).nunique() > 1
    if not differs.any():
        return first
    if not are_numbers(as_categories(cells).dropna()).all():
        who = truncated_list(unit_names(units_of(images))[differs])
        raise InputError(
            f"`{cells.name}` must have one value for each {unit_columns(images)[-1]}, but differs within {who}."
        )
    return first.mask(differs, as_numbers(cells).groupby(unit).mean().map("{:.10g}".format))


def infer_types(table: pd.DataFrame, names: Sequence[str], categorical: Collection[str] = ()) -> pd.DataFrame:
    """Returns each named column as floats or as text.

    A column that mixes the two is refused, so that no held-out cell decides how the others are read.
    """
    columns = {}
    for name in names:
        words = as_categories(table[name])
        if words.isna().all():
            raise InputError(f"The column `{name}` is blank for every patient.")
        if name not in categorical and are_numbers(words.dropna()).any():
            columns[name] = as_numbers(table[name], f" If these are categories, give the arm `categorical: [{name}]`.")
        elif (count := words.nunique()) > MAX_CATEGORIES:
            raise InputError(f"The column `{name}` has {count:,} categories; the limit is {MAX_CATEGORIES}.")
        else:
            columns[name] = words
    return pd.DataFrame(columns)


def as_numbers(cells: pd.Series, advice: str = "") -> pd.Series:
    """Returns the cells as floats. They may have a decimal point or a decimal comma."""
    words = as_categories(cells)
    given = words.dropna()
    if len(others := given[~are_numbers(given)]):
        raise InputError(f"The column `{cells.name}` holds numbers, but also {quoted(others.unique())}.{advice}")
    with_comma = given[given.str.contains(",")]
    if 0 < len(with_comma) < len(given) and with_comma.str.fullmatch(THOUSANDS.pattern).all():
        raise InputError(
            f"In the column `{cells.name}`, the comma of {quoted(with_comma.unique()[:3])} may mark "
            "thousands or decimals. Save its numbers without a mark for thousands, and with a decimal point."
        )
    return words.str.replace(",", ".").astype(np.float64)


def as_categories(cells: pd.Series) -> pd.Series:
    """Returns the cells in one spelling, whatever their case and spacing."""
    return cells.map({cell: normalise_label(cell) for cell in cells.dropna().unique()}).astype("str")


def are_numbers(words: pd.Series) -> pd.Series:
    return words.str.fullmatch(NUMBER.pattern)
