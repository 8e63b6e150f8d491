"""Reads a column about patients as numbers or categories, and keeps values that could name a patient out of reports."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import MAY_BE_A_NAME, blanked
from cvrunner.cohort.covariates import NUMBER, THOUSANDS, as_categories
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.phrases import counted

MISSING = "(missing)"
MOST_CATEGORIES = 20
MOST_CODES = 6  # numbers with no more values than this, such as a grade, are categories
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}\s?[-/.年]\d{1,2}[-/.月]\d|^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
    rf"|\d{{1,2}}[-. ]*{MONTH}[-., ]*\d{{2,4}}|{MONTH}\.? \d{{1,2}},? \d{{4}}"
)
NAMING_WORDS = re.compile(
    r"\b(u?id|mrn|ssn|nhs|accession|barcode|(sur|fore|first|last|full)?name|initials|dob|(birth)?date|birthday|born"
    r"|address|street|zip(code)?|postcode|postal|(tele)?phone|mobile|e?mail)\b"
)


@dataclass(frozen=True)
class Characteristic:
    name: str
    given: pd.Series  # one text or null a unit
    patients: pd.Series  # whose each unit is

    @cached_property
    def cells(self) -> pd.Series:
        """Empty where the value is missing. Values that an arm would take for one get their commonest spelling."""
        cells = blanked(self.given.astype("str").fillna("").str.strip(), MAY_BE_A_NAME)
        words, spellings = as_categories(cells), cells.value_counts().index.to_series()
        return words.map(spellings.groupby(as_categories(spellings)).first()).astype("str")

    @cached_property
    def numbers(self) -> pd.Series:
        """NaN where a cell is no number."""
        text = self.cells.str.lower().str.replace("−", "-")
        with_commas = text[text.str.contains(",", regex=False)]
        thousands = len(with_commas) < (text != "").sum() and with_commas.str.fullmatch(THOUSANDS.pattern).all()
        text = text.str.replace(",", "" if thousands else ".")
        numbers = pd.to_numeric(text.where(text.str.fullmatch(NUMBER.pattern)), errors="coerce").astype(float)
        return numbers.where(np.isfinite(numbers))

    @cached_property
    def is_numeric(self) -> bool:
        """A few cells such as `>89` among ages do not make the rest categories."""
        return self.numbers.nunique() > MOST_CODES and self.numbers.count() >= 0.8 * (self.cells != "").sum()

    @cached_property
    def holders(self) -> pd.Series:
        """How many patients have each value; the commonest first."""
        filled = self.cells != ""
        return self.patients[filled].groupby(self.cells[filled]).nunique().sort_values(ascending=False, kind="stable")

    @cached_property
    def identifies(self) -> bool:
        """Whether it looks like dates, names, record numbers or free text."""
        values = self.holders.index
        if values.empty:
            return False
        if np.mean([bool(re.search(DATE, value)) for value in values]) > 0.5:
            return True
        mostly_unique = len(values) > self.holders.sum() / 2
        if not mostly_unique and len(values) <= MOST_CATEGORIES:
            return False
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", self.name).lower()
        if NAMING_WORDS.search(words) or values.str.fullmatch(r"\d{5,}|0\d+").all():
            return True
        return mostly_unique and not self.is_numeric

    def categories(self) -> pd.Series:
        """Each unit's category, as an ordered categorical. It is null for the numbers of a numeric column."""
        values = self.cells.mask(self.numbers.notna()) if self.is_numeric else self.cells
        holders = self.holders[self.holders.index.isin(values)]
        lone = holders.index[holders == 1]
        # A value that one patient has may be a remark about that patient.
        if len(lone) > 1 or any(" " in value for value in lone):
            holders = holders.drop(lone)
        listed = naturally_sorted(holders.index[:MOST_CATEGORIES])
        rest = values.notna() & ~values.isin([*listed, ""])
        other = f"({counted(values[rest].nunique(), 'other value')})"
        named = values.mask(rest, other).replace("", MISSING)
        order = list(dict.fromkeys([*listed, other, MISSING]))
        return named.astype(pd.CategoricalDtype(order, ordered=True)).cat.remove_unused_categories()

    def subgroups(self) -> pd.Series:
        """As `categories`, with the numbers cut into thirds. The cuts look at no label and no prediction."""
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
    """That column, in the order of `units`. Both tables hold the units' ids."""
    ids = [key for key in ("patient", "unit") if key in units and key in columns]
    given = units[ids].merge(columns[ids].assign(value=columns[name]).drop_duplicates(ids), "left", on=ids)
    return Characteristic(name, given["value"], given["patient"])
