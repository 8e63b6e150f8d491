"""Recognises the words for a missing value, which would otherwise pass unseen as a class, a group or a fold."""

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
# This word may also be a real value, such as the contrast agent `none` or the name of a method.
AMBIGUOUS_MISSING = ("none",)


def missing_values(values: Collection[str], keep: Collection[str] = ()) -> set[str]:
    """Returns those of a column's distinct values that mean "missing". The lower-case words in `keep` never do."""
    if any(value and not value.strip("+") for value in values):
        keep = [*keep, "-", "−", "–"]  # beside `+`, it is a result

    def is_blank(value: str) -> bool:
        word = " ".join(value.lower().split())
        return word not in keep and bool(MISSING.fullmatch(word.strip("[]<>()'\" ")))

    return set(filter(is_blank, values))


def mask_missing(cells: pd.Series, keep: Collection[str] = ()) -> pd.Series:
    """Returns the cells with each missing value as empty text."""
    return cells.mask(cells.isin(missing_values(cells.unique().tolist(), keep)), "")
