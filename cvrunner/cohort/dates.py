"""Reads columns of dates, in any one spelling that leaves no doubt."""

import pandas as pd

from cvrunner.cohort.labels import labels_with_rows
from cvrunner.core.errors import InputError

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}\s?[-/.年]\d{1,2}[-/.月]\d|^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d$"
    rf"|\d{{1,2}}[-. ]*{MONTH}[-., ]*\d{{2,4}}|{MONTH}\.? \d{{1,2}},? \d{{4}}"
)
YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)\b"
YEAR_OR_MONTH = (
    r"^(?P<year>(?:19|20)\d\d)(?:[.,]0+|[-/](?P<month>0?[1-9]|1[0-2]))?$",
    r"^(?P<month>0?[1-9]|1[0-2])[-/.](?P<year>(?:19|20)\d\d)$",
)


def iso_dates(cells: pd.Series) -> pd.Series:
    """Returns dates as in 2021-03-14. A column of years, or of months, stays one, as in 2021 or 2021-03."""
    for spelling in YEAR_OR_MONTH:
        parts = cells.str.extract(spelling)
        if parts["year"].notna().all() and parts["month"].notna().nunique() == 1:
            return parts["year"] + ("-" + parts["month"].str.zfill(2)).fillna("")
    return _dates(cells, _is_day_first(cells, f"`{cells.name}`")).dt.strftime("%Y-%m-%d")


def iso_date(text: str, name: str) -> str:
    """Returns one date, year or month as `iso_dates` does. `name` is that of the setting."""
    try:
        return iso_dates(pd.Series([text.strip()], name=name, dtype="str")).iloc[0]
    except InputError:
        raise InputError(f"{name} is a date with the year first, as in 2021-03-14 or 2021, and not '{text}'") from None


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
