"""The words for a missing value. Taken for a category, one would pass unseen as a class, a group or a fold."""

import re
from collections.abc import Collection

import pandas as pd

# As people type them, and as R, Python, SAS, Stata, SPSS, databases and the cancer registries export them.
MISSING = re.compile(
    r"|[-−–—?.]+|\.[a-z_]|\\n|n[./ ]?a\.?|na_[a-z]+_|-?nan|nat|null|none|sysmis|undefined"
    r"|unk|unknown|missing|blank|empty|unavailable|unreported|unspecified|pending|discrepancy|no[ _](data|information)"
    r"|not[ _-](available|applicable|evaluated|assessed|reported|recorded|specified|stated|known|done|collected)"
    r"|not[ _]allowed[ _]to[ _]collect|data[ _]not[ _]available"
    r"|#n/a( n/a)?|#na|#nv|#[a-z/0]+[!?]|err:\d+|-?1\.#(ind|qnan)"  # a spreadsheet's errors
)
# Also an answer: to "which contrast?", or as the name of a method.
MAY_BE_A_NAME = ("none",)


def blanks_among(values: Collection[str], spare: Collection[str] = ()) -> set[str]:
    """Those of a column's distinct values that mean a missing one. `spare` are words, in lower case, that do not."""
    if any(value and not value.strip("+") for value in values):
        spare = [*spare, "-", "−", "–"]  # beside `+`, it is a result

    def is_blank(value: str) -> bool:
        word = " ".join(value.lower().split())
        return word not in spare and bool(MISSING.fullmatch(word.strip("[]<>()'\" ")))

    return set(filter(is_blank, values))


def blanked(cells: pd.Series, spare: Collection[str] = ()) -> pd.Series:
    """With each missing value as empty text."""
    return cells.mask(cells.isin(blanks_among(cells.unique().tolist(), spare)), "")
