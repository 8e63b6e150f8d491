"""Reads a column about patients as numbers or categories, and keeps values that could name a patient out of reports."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.covariates import NUMBER, THOUSANDS, as_categories
from cvrunner.core.phrases import counted, naturally_sorted

MISSING = "(missing)"
MAX_CATEGORIES = 20
MAX_CODES = 6  # numbers with no more values than this, such as a grade, are categories
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}\s?[-/.年]\d{1,2}[-/.月]\d|^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
    rf"|\d{{1,2}}[-. ]*{MONTH}[-., ]*\d{{2,4}}|{MONTH}\.? \d{{1,2}},? \d{{4}}"
)
IDENTIFIER_WORDS = re.compile(
    r"\b(u?id|mrn|ssn|nhs|accession|barcode|(sur|fore|first|last|full)?name|initials|dob|(birth)?date|birthday|born"
    r"|address|street|zip(code)?|postcode|postal|(tele)?phone|mobile|e?mail)\b"
)


@dataclass(frozen=True)
class Characteristic:
    """It is one column about the patients, such as age or sex, with a value for each unit."""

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
