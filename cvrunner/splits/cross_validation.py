"""Repeated stratified group cross-validation, with inner folds."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from cvrunner.core.outcome import Outcome
from cvrunner.splits.members import block_column, members_table, require_blocks


@dataclass(frozen=True)
class CrossValidation:
    """More repeats leave the earlier ones as they were."""

    folds: int
    repeats: int
    inner_folds: int
    seed: int

    def check(self, patients: pd.DataFrame, outcome: Outcome) -> None:
        require_blocks(patients, outcome, self.folds, f"{self.folds} folds need", "Use fewer --folds.")

    def split(self, patients: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
        return nested(patients, outcome, self.outer_folds(patients, outcome), self.inner_folds, self.seed)

    def outer_folds(self, patients: pd.DataFrame, outcome: Outcome) -> list[np.ndarray]:
        """Each patient's fold, in each repeat."""
        self.check(patients, outcome)
        return [_deal(patients, self.folds, [self.seed, repeat]) for repeat in range(self.repeats)]


def nested(
    patients: pd.DataFrame, outcome: Outcome, repeats: list[np.ndarray], inner_folds: int, seed: int
) -> pd.DataFrame:
    """Gives each outer fold its members."""
    tables, folds = [], 1 + max(outer.max() for outer in repeats)
    for repeat, outer in enumerate(repeats):
        for fold in range(folds):
            held_out = outer == fold
            if inner_folds == folds - 1:
                inner = outer - (outer > fold)
            else:
                need = f"Once a fold is held out, {inner_folds} inner folds need"
                require_blocks(patients[~held_out], outcome, inner_folds, need, "Use fewer --inner-folds.")
                inner = np.full(len(patients), -1)
                inner[~held_out] = _deal(patients[~held_out], inner_folds, [seed, repeat, fold + 1])
            for member in range(inner_folds):
                tables.append(((repeat, fold, member), np.where(held_out, 2, inner == member)))
    return members_table(patients, outcome, tables)


def _deal(patients: pd.DataFrame, folds: int, entropy: list[int]) -> np.ndarray:
    """Each patient's fold. One row a patient: on image rows the repeats would be largely one repeat."""
    state = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=state)
    assigned, blocks = np.empty(len(patients), int), patients[block_column(patients)].to_numpy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, rows) in enumerate(splitter.split(patients, patients["label"], blocks)):
            assigned[rows] = fold
    return assigned
