"""The patients' characteristics, such as age and sex, and the paper's Table 1 of them.

A column is read as numbers or as categories, and values that could name a patient are kept out of reports.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.covariates import NUMBER, THOUSANDS, as_categories
from cvrunner.cohort.dates import DATE
from cvrunner.core.phrases import counted, naturally_sorted
from cvrunner.core.units import unit_columns, unit_noun, unit_numbers, units_of
from cvrunner.targets.interface import Target

MISSING = "(missing)"
MAX_CATEGORIES = 20
MAX_CODES = 6  # numbers with no more values than this, such as a grade, are categories
IDENTIFIER_WORDS = re.compile(
    r"\b(u?id|mrn|ssn|nhs|accession|barcode|(sur|fore|first|last|full)?name|initials|dob|(birth)?date|birthday|born"
    r"|address|street|zip(code)?|postcode|postal|(tele)?phone|mobile|e?mail)\b"
)
MEDIAN = "median (quartiles)"
NOT_LISTED = "(not listed: its values could name a patient)"

# A row is a characteristic, its level, and a function from a mask of units to the cell.
Row = tuple[str, str, Callable[[np.ndarray], str]]


@dataclass(frozen=True)
class Characteristic:
    """A characteristic is one column about the patients, such as age or sex, with a value for each unit."""

    name: str
    raw: pd.Series  # one text or null a unit
    patients: pd.Series  # whose each unit is

    @cached_property
    def cells(self) -> pd.Series:
        """A missing value is empty. Values that an arm would take for one category get their commonest spelling."""
        cells = mask_missing(self.raw.astype("str").fillna("").str.strip(), AMBIGUOUS_MISSING)
        words, spellings = as_categories(cells), cells.value_counts().index.to_series()
        return words.map(spellings.groupby(as_categories(spellings)).first()).astype("str")

    @cached_property
    def numbers(self) -> pd.Series:
        """A cell that is no number is NaN."""
        text = self.cells.str.lower().str.replace("−", "-")
        with_commas = text[text.str.contains(",", regex=False)]
        thousands = len(with_commas) < (text != "").sum() and with_commas.str.fullmatch(THOUSANDS.pattern).all()
        text = text.str.replace(",", "" if thousands else ".")
        numbers = pd.to_numeric(text.where(text.str.fullmatch(NUMBER.pattern)), errors="coerce").astype(float)
        return numbers.where(np.isfinite(numbers))

    @cached_property
    def is_numeric(self) -> bool:
        """A few cells such as `>89` among ages do not make the rest categories."""
        return self.numbers.nunique() > MAX_CODES and self.numbers.count() >= 0.8 * (self.cells != "").sum()

    @cached_property
    def patient_counts(self) -> pd.Series:
        """This many patients have each value. The commonest comes first."""
        filled = self.cells != ""
        return self.patients[filled].groupby(self.cells[filled]).nunique().sort_values(ascending=False, kind="stable")

    @cached_property
    def is_identifying(self) -> bool:
        """A column could identify a patient if it looks like dates, names, record numbers or free text."""
        values = self.patient_counts.index
        if values.empty:
            return False
        if np.mean([bool(re.search(DATE, value)) for value in values]) > 0.5:
            return True
        mostly_unique = len(values) > self.patient_counts.sum() / 2
        if not mostly_unique and len(values) <= MAX_CATEGORIES:
            return False
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", self.name).lower()
        if IDENTIFIER_WORDS.search(words) or values.str.fullmatch(r"\d{5,}|0\d+").all():
            return True
        return mostly_unique and not self.is_numeric

    def categories(self) -> pd.Series:
        """Returns each unit's category, as an ordered categorical. It is null for the numbers of a numeric column."""
        values = self.cells.mask(self.numbers.notna()) if self.is_numeric else self.cells
        patient_counts = self.patient_counts[self.patient_counts.index.isin(values)]
        singletons = patient_counts.index[patient_counts == 1]
        # A value that one patient has may be a remark about that patient.
        if len(singletons) > 1 or any(" " in value for value in singletons):
            patient_counts = patient_counts.drop(singletons)
        listed = naturally_sorted(patient_counts.index[:MAX_CATEGORIES])
        rest = values.notna() & ~values.isin([*listed, ""])
        other = f"({counted(values[rest].nunique(), 'other value')})"
        named = values.mask(rest, other).replace("", MISSING)
        order = list(dict.fromkeys([*listed, other, MISSING]))
        return named.astype(pd.CategoricalDtype(order, ordered=True)).cat.remove_unused_categories()

    def subgroups(self) -> pd.Series:
        """Returns the categories, with the numbers cut into tertiles. The cuts look at no label or prediction."""
        categories = self.categories()
        if not self.is_numeric:
            return categories
        known = self.numbers.dropna()
        cuts = np.unique(np.quantile(known, [1 / 3, 2 / 3], method="higher"))
        cuts = cuts[cuts > known.min()] if cuts[-1] > known.min() else np.unique(known)[1:2]
        edges = [np.format_float_positional(cut, trim="-") for cut in cuts]
        names = [f"< {edges[0]}", *([f"{edges[0]} to < {edges[1]}"] if len(edges) > 1 else []), f"≥ {edges[-1]}"]
        ranges = pd.Series(np.array(names)[np.searchsorted(cuts, known, "right")], known.index)
        order = list(dict.fromkeys([*names, *categories.cat.categories]))
        return categories.astype(object).fillna(ranges).astype(pd.CategoricalDtype(order, ordered=True))


def characteristic(units: pd.DataFrame, columns: pd.DataFrame, name: str) -> Characteristic:
    """Returns that column, in the order of `units`. Both tables hold the units' ids."""
    ids = [key for key in ("patient", "unit") if key in units and key in columns]
    raw = units[ids].merge(columns[ids].assign(value=columns[name]).drop_duplicates(ids), "left", on=ids)
    return Characteristic(name, raw["value"], raw["patient"])


def count_columns(target: Target) -> list[str]:
    return [f"label_{name}" for name in target.classes]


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
    entries += [(name, MEDIAN, _median(pd.Series(each))) for name, each in target.measured(units["label"]).items()]
    if site_column:
        sites = characteristic(units, images, site_column).raw
        entries += [(site_column, site, _share(sites == site)) for site in naturally_sorted(sites)]
    if columns is not None:
        for name in columns.columns.difference([*unit_columns(images), site_column], sort=False):
            entries += _rows_of_characteristic(characteristic(units, columns, name))
    classes = target.class_of(units["label"].to_numpy())
    masks = [classes >= 0, *(classes == label for label in range(len(target.classes)))]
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
