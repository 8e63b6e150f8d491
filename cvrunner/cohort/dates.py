"""Reads two columns of dates, in any one spelling that leaves no doubt."""

import pandas as pd

from cvrunner.cohort.labels import labels_with_rows
from cvrunner.core.errors import InputError

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}\s?[-/.年]\d{1,2}[-/.月]\d|^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d$"
    rf"|\d{{1,2}}[-. ]*{MONTH}[-., ]*\d{{2,4}}|{MONTH}\.? \d{{1,2}},? \d{{4}}"
)
YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)\b"


def days_between(start: pd.Series, end: pd.Series) -> pd.Series:
    """Returns the whole days from one date to the other, or NaN where either is empty."""
    is_day_first = _is_day_first(pd.concat([start, end]), f"`{start.name}` and `{end.name}`")
    return (_dates(end, is_day_first) - _dates(start, is_day_first)).dt.days.astype(float)


def _is_day_first(cells: pd.Series, names: str) -> bool:
    parts = cells.str.extract(YEAR_LAST).dropna()
    day_first, month_first = ((parts[place].astype(int) > 12).any() for place in ("first", "second"))
    if day_first != month_first:
        return bool(day_first)
    if not day_first and (parts["mark"] == ".").all():  # nobody writes the month first with points
        return True
    fault = "put the day first in some rows, and the month in others" if day_first else "may put the day or month first"
    raise InputError(f"The dates in {names} {fault}. Save them with the year first, as in 2021-03-14.")


def _dates(cells: pd.Series, is_day_first: bool) -> pd.Series:
    order = r"\g<second>/\g<first>/\g<year>" if is_day_first else r"\g<first>/\g<second>/\g<year>"
    month_first = cells.where(cells.str.contains(DATE)).str.replace(YEAR_LAST, order, regex=True)
    dates = pd.to_datetime(month_first, format="mixed", errors="coerce", utc=True).dt.normalize()
    if len(others := cells[dates.isna() & (cells != "")]):
        raise InputError(f"`{cells.name}` must hold dates, but has {labels_with_rows(others)}.")
    return dates
