"""Repeated stratified group cross-validation, with inner folds."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from cvrunner.core.outcome import Outcome
from cvrunner.splits.members import NEVER_HELD_OUT, TEST, block_column, members_table, require_blocks


@dataclass(frozen=True)
class CrossValidation:
    """More repeats leave the earlier ones as they were."""

    folds: int
    repeats: int
    inner_folds: int
    seed: int

    def check(self, units: pd.DataFrame, outcome: Outcome) -> list[str]:
        require_blocks(units, outcome, self.folds, f"{self.folds} folds need", "Use fewer --folds.")
        return []

    def split(self, units: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
        return nested(units, outcome, self.outer_folds(units, outcome), self.inner_folds, self.seed)

    def outer_folds(self, units: pd.DataFrame, outcome: Outcome) -> list[np.ndarray]:
        """Each unit's fold, in each repeat."""
        self.check(units, outcome)
        return [_deal(units, self.folds, [self.seed, repeat]) for repeat in range(self.repeats)]


def nested(
    units: pd.DataFrame, outcome: Outcome, repeats: list[np.ndarray], inner_folds: int, seed: int
) -> pd.DataFrame:
    """Gives each outer fold its members. Those who are never held out train every member, and validate none."""
    tables, folds = [], 1 + max(outer.max() for outer in repeats)
    for repeat, outer in enumerate(repeats):
        for fold in range(folds):
            held_out = outer == fold
            if inner_folds == folds - 1:
                inner = outer - (outer > fold)
            else:
                need = f"Once a fold is held out, {inner_folds} inner folds need"
                dealt = ~held_out & (outer != NEVER_HELD_OUT)
                require_blocks(units[dealt], outcome, inner_folds, need, "Use fewer --inner-folds.")
                inner = np.full(len(units), -1)
                inner[dealt] = _deal(units[dealt], inner_folds, [seed, repeat, fold + 1])
            for member in range(inner_folds):
                tables.append(((repeat, fold, member), np.where(held_out, TEST, inner == member)))
    return members_table(units, outcome, tables)


def _deal(units: pd.DataFrame, folds: int, entropy: list[int]) -> np.ndarray:
    """Each unit's fold. One row a unit: on image rows the repeats would be largely one repeat."""
    state = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=state)
    assigned, blocks = np.empty(len(units), int), units[block_column(units)].to_numpy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, rows) in enumerate(splitter.split(units, units["label"], blocks)):
            assigned[rows] = fold
    return assigned
