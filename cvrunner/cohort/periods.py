"""Cuts a cohort at a date, for temporal validation: the patients who were first seen from then on are held out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.cohort.dates import iso_dates
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list

# The cohort's table of images holds the dates under this name, in ISO form, so that they sort as text.
DATE_KEY = "split_date"


@dataclass(frozen=True)
class DateCut:
    """Either `first_date` or `share` says where the held-out period begins."""

    column: str
    first_date: str | None = None  # in ISO form
    share: float | None = None  # of the patients

    def apply(self, table: pd.DataFrame) -> tuple[pd.Series, str, pd.Series]:
        """Returns each row's date, the first date of the held-out period, and why any row must be left out.

        A group that was first seen before that date trains, on its rows of before that date. Its later rows can
        neither train, as they are from the future, nor be held out, as the group is known.
        """
        if DATE_KEY not in table:
            raise InputError(
                f"--date-column: there is no column '{self.column}'. A table of it is given as --patients."
            )
        blank = table.loc[table[DATE_KEY] == "", "patient"]
        if undated := list(dict.fromkeys(patient or f"row {row}" for row, patient in blank.items())):
            raise InputError(
                f"`{self.column}` is blank in rows of {counted(len(undated), 'patient')}: {truncated_list(undated)}. "
                "Temporal validation needs a date in every row."
            )
        dates = iso_dates(pd.Series(table[DATE_KEY], name=self.column))
        first_seen = dates.groupby(table.get("group", table["patient"])).transform("min")
        start = self._given(dates) if self.first_date else self._of_share(first_seen.groupby(table["patient"]).min())
        if not first_seen.min() < start <= first_seen.max():
            raise InputError(
                f"By `{self.column}`, the patients were first seen from {first_seen.min()} to {first_seen.max()}, so "
                f"a cut at {start} leaves nobody to {'train on' if start <= first_seen.min() else 'hold out'}."
            )
        whose = "group" if "group" in table else "patient"
        reason = f"the date is {start} or later, and the {whose} was first seen before, in the training period"
        return dates, start, pd.Series(np.where((first_seen < start) & (dates >= start), reason, ""), table.index)

    def _given(self, dates: pd.Series) -> str:
        """Returns `first_date` as precisely as the table gives its dates."""
        day, width = f"{self.first_date}-01-01"[:10], len(dates.iloc[0])
        if day != f"{day[:width]}-01-01"[:10]:
            period = "year" if width == 4 else "month"
            raise InputError(f"`{self.column}` gives only the {period}, so --hold-out-from must be the start of one.")
        return day[:width]

    def _of_share(self, first_seen: pd.Series) -> str:
        """Returns the date that holds out nearest to the share. Patients of one date stay on one side."""
        counts = first_seen.value_counts().sort_index()
        from_then_on = counts[::-1].cumsum()[::-1] / counts.sum()
        return (from_then_on.tail(max(len(counts) - 1, 1)) - self.share).abs().round(12).idxmin()
