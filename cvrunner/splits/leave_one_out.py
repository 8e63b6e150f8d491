"""Holds out each site in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, naturally_sorted, truncated_list
from cvrunner.splits.cross_validation import inner_members
from cvrunner.splits.members import members_table
from cvrunner.targets.interface import Target

MAX_SITES = 100


@dataclass(frozen=True)
class LeaveOneOut:
    """Holds out each site in turn.

    The inner folds split groups and not sites, because there may be only one other site, or sites of one class.
    """

    inner_folds: int
    seed: int

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        if not 2 <= (sites := units["site"].nunique()) <= MAX_SITES:
            raise InputError(
                f"--leave-one-out needs 2 to {MAX_SITES} sites, and there is {counted(sites, 'site')}. "
                "Sites that share a group count as one."
            )
        self.split(units, target)
        classes = units.groupby("site")["label"].nunique()
        if lacking := naturally_sorted(classes.index[classes == 1]):
            return [f"These sites have patients of one class, and so no AUROC of their own: {truncated_list(lacking)}."]
        return []

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        members, by_group = [], units.drop(columns="site")
        for fold, site in enumerate(naturally_sorted(units["site"])):
            outer = np.where(units["site"] == site, fold, fold + 1)
            need = f"Without the site '{site}', {self.inner_folds} inner folds need"
            members += inner_members(by_group, target, outer, (0, fold), self.inner_folds, self.seed, need)
        return members_table(units, members)
