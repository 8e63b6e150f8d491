"""Temporal validation: one fold, which holds out the latest patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list
from cvrunner.splits.cross_validation import inner_members
from cvrunner.splits.members import members_table
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class Temporal:
    """The earlier patients form inner folds as in any fold, which pay no heed to time."""

    dates: pd.Series  # of every row, indexed by its patient
    first_date: str  # of the held-out period
    inner_folds: int
    seed: int

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        if not target.is_informative(units["label"].to_numpy()[self._held_out(units)]):
            raise InputError(
                f"The patients from {self.first_date} on cannot be scored: they have {target.words.too_little}. "
                "Hold out a longer period."
            )
        self.split(units, target)
        return []

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        outer, need = (
            np.where(self._held_out(units), 0, 1),
            f"Before {self.first_date}, {self.inner_folds} inner folds need",
        )
        members = inner_members(units, target, outer, (0, 0), self.inner_folds, self.seed, need)
        return members_table(units, target, members)

    def _held_out(self, units: pd.DataFrame) -> np.ndarray:
        """Refuses a group on both sides of the cut, which only one that was joined after the dates were read can be."""
        is_late = self.dates >= self.first_date
        late, early = (units["patient"].isin(self.dates.index[side]) for side in (is_late, ~is_late))
        if both := sorted(set(units["group"][late]) & set(units["group"][early])):
            raise InputError(
                f"These groups have rows both before {self.first_date} and from then on: {truncated_list(both)}. "
                "Remove their later rows, or give their patients one `group` in the table."
            )
        return late.to_numpy()
