"""The other columns of a cohort's tables, such as age and sex: one value a unit, as numbers or as categories.

A radiomics table has thousands of them, so they are handled all at once, and never column by column.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing, missing_values
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.sheets.grid import flattened
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted, truncated_list
from cvrunner.core.units import unit_columns, unit_names, unit_numbers, units_of

MAX_CATEGORIES = 100
NUMBER = re.compile(r"[-+−–]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """Returns the name that is the pattern, or else those that it fits. `*` is any text, and `?` any one character."""
    if pattern in names:
        return [pattern]
    expression = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
    return list(filter(re.compile(expression).fullmatch, names))


def with_nulls(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of text with None for each missing value."""
    cells = flattened(table)
    words = set(cells[~are_numbers(cells)].unique())
    signs = {word for word in words if word and not word.strip("+")}
    is_missing, has_sign = (
        cells.isin(each).to_numpy().reshape(table.shape)
        for each in (missing_values(words - signs, AMBIGUOUS_MISSING), signs)
    )
    values = table.to_numpy(object, copy=True)
    values[is_missing] = None
    for column in np.flatnonzero(has_sign.any(axis=0)):  # in which a minus is a result
        values[:, column] = [cell or None for cell in mask_missing(table.iloc[:, column], AMBIGUOUS_MISSING)]
    return pd.DataFrame(values, table.index, table.columns, dtype=object)


def unit_covariates(images: pd.DataFrame, cells: pd.DataFrame, of_patients: pd.DataFrame | None) -> pd.DataFrame | None:
    """Returns the ids and covariates of each unit, in the order of `units_of`. `cells` has one row an image."""
    if cells.columns.empty and of_patients is None:
        return None
    tables = [units_of(images)[unit_columns(images)]]
    if of_patients is not None:
        others = of_patients.drop(columns=cells.columns, errors="ignore").rename(columns={"unit": "unit column"})
        tables.append(others.set_index("patient").reindex(tables[0]["patient"]).reset_index(drop=True))
    if len(cells.columns):
        tables.append(_one_value_per_unit(with_nulls(cells), images))
    return pd.concat(tables, axis=1)


def _one_value_per_unit(cells: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Returns one row a unit. Numbers that differ between a unit's images, as an age may, are averaged."""
    unit, values = unit_numbers(images), cells.to_numpy(object)
    first = cells.groupby(unit).first().to_numpy(object, copy=True)
    differs = pd.DataFrame(pd.notna(values) & (values != first[unit])).groupby(unit).any().to_numpy()
    is_numeric = _number_masks(cells.loc[:, differs.any(axis=0)])[1].all(axis=0)
    numeric, worded = (np.flatnonzero(differs.any(axis=0))[each] for each in (is_numeric, ~is_numeric))
    for _, column in cells.iloc[:, worded].items():
        if (conflicts := as_categories(column).groupby(unit).nunique() > 1).any():
            who, noun = truncated_list(unit_names(units_of(images))[conflicts]), unit_columns(images)[-1]
            raise InputError(f"`{column.name}` must have one value for each {noun}, but differs within {who}.")
    means = number_table(cells.iloc[:, numeric]).groupby(unit).mean().to_numpy()
    first[:, numeric] = np.where(differs[:, numeric], np.char.mod("%.10g", means), first[:, numeric])
    return pd.DataFrame(first, columns=cells.columns, dtype=object)


def infer_types(table: pd.DataFrame, names: Sequence[str], categorical: Collection[str] = ()) -> pd.DataFrame:
    """Returns each named column as floats or as text.

    A column that mixes the two is refused, so that no held-out cell decides how the others are read.
    """
    table = table[list(names)]
    if len(blank := table.columns[table.isna().all()]):
        raise InputError(f"The column `{blank[0]}` is blank for every patient.")
    is_numeric = _number_masks(table)[0].any(axis=0) & ~table.columns.isin(categorical)
    numbers = number_table(table.loc[:, is_numeric], " If these are categories, give the arm `categorical: [{name}]`.")
    words = {name: as_categories(column) for name, column in table.loc[:, ~is_numeric].items()}
    for name, column in words.items():
        if (count := column.nunique()) > MAX_CATEGORIES:
            raise InputError(f"The column `{name}` has {count:,} categories; the limit is {MAX_CATEGORIES}.")
    return pd.concat([numbers, pd.DataFrame(words, table.index)], axis=1)[table.columns]


def number_table(table: pd.DataFrame, advice: str = "") -> pd.DataFrame:
    """Returns a table of text and nulls as floats. They may have a decimal point or a decimal comma."""
    cells, (is_number, is_valid) = flattened(table), _number_masks(table)
    for column in np.flatnonzero(~is_valid.all(axis=0)):
        name, others = table.columns[column], as_categories(table.iloc[~is_valid[:, column], column]).unique()
        raise InputError(f"The column `{name}` holds numbers, but also {quoted(others)}.{advice.format(name=name)}")
    commas, thousands = (
        cells.str.fullmatch(pattern).to_numpy().reshape(table.shape) for pattern in (".*,.*", THOUSANDS.pattern)
    )
    is_doubtful = (commas == thousands).all(axis=0) & commas.any(axis=0) & (is_number & ~commas).any(axis=0)
    for column in np.flatnonzero(is_doubtful):
        raise InputError(
            f"In the column `{table.columns[column]}`, the comma of "
            f"{quoted(table.iloc[commas[:, column], column].unique()[:3])} may mark thousands or decimals. Save its "
            "numbers without a mark for thousands, and with a decimal point."
        )
    numbers = cells.str.replace(",", ".").str.replace("^[−–]", "-", regex=True).astype(np.float64)
    return pd.DataFrame(numbers.to_numpy().reshape(table.shape), table.index, table.columns)


def _number_masks(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Returns which cells are numbers, and which are numbers or null."""
    is_number = are_numbers(flattened(table)).to_numpy(bool).reshape(table.shape)
    return is_number, is_number | table.isna().to_numpy(bool)


def as_categories(cells: pd.Series) -> pd.Series:
    """Returns the cells in one spelling, whatever their case and spacing."""
    return cells.map({cell: normalise_label(cell) for cell in cells.dropna().unique()}).astype("str")


def are_numbers(words: pd.Series) -> pd.Series:
    return words.str.fullmatch(NUMBER.pattern)
