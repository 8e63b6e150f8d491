"""Cross-validation with inner folds: over repeated stratified folds of groups, or over sites."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, naturally_sorted, truncated_list
from cvrunner.splits.members import NEVER_HELD_OUT, TEST, MemberSplit, block_column, members_table, require_blocks
from cvrunner.targets.interface import Target

MAX_SITES = 100


@dataclass(frozen=True)
class CrossValidation:
    """Splits into folds. Each repeat has a seed of its own, so adding repeats leaves the earlier ones as they were."""

    folds: int
    repeats: int
    inner_folds: int
    seed: int

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        return require_blocks(units, target, self.folds, f"{self.folds} folds need", "Use fewer --folds.")

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        return nested_splits(units, target, self.outer_folds(units, target), self.inner_folds, self.seed)

    def outer_folds(self, units: pd.DataFrame, target: Target) -> list[np.ndarray]:
        """Returns each unit's fold, in each repeat."""
        self.check(units, target)
        return [_assign_folds(units, target, self.folds, [self.seed, repeat]) for repeat in range(self.repeats)]


def nested_splits(
    units: pd.DataFrame, target: Target, repeats: list[np.ndarray], inner_folds: int, seed: int
) -> pd.DataFrame:
    """Returns the splits table with each outer fold's members.

    Units that are never held out train every member, and validate none.
    """
    tables, folds = [], 1 + max(outer.max() for outer in repeats)
    for repeat, outer in enumerate(repeats):
        for fold in range(folds):
            if inner_folds == folds - 1:
                tables += fold_members(outer == fold, outer - (outer > fold), (repeat, fold), inner_folds)
            else:
                need = f"Once a fold is held out, {inner_folds} inner folds need"
                tables += inner_members(units, target, outer, (repeat, fold), inner_folds, seed, need)
    return members_table(units, target, tables)


def inner_members(
    units: pd.DataFrame, target: Target, outer: np.ndarray, fold_id: tuple[int, int], count: int, seed: int, need: str
) -> list[MemberSplit]:
    """Splits one fold's training units into inner folds, and returns its members. `fold_id` is (repeat, fold)."""
    repeat, fold = fold_id
    is_split, inner = (outer != fold) & (outer != NEVER_HELD_OUT), np.full(len(units), -1)
    require_blocks(units[is_split], target, count, need, "Use fewer --inner-folds.", least=2)
    inner[is_split] = _assign_folds(units[is_split], target, count, [seed, repeat, fold + 1])
    return fold_members(outer == fold, inner, fold_id, count)


def fold_members(held_out: np.ndarray, inner: np.ndarray, fold_id: tuple[int, int], count: int) -> list[MemberSplit]:
    return [((*fold_id, member), np.where(held_out, TEST, inner == member)) for member in range(count)]


def _assign_folds(units: pd.DataFrame, target: Target, folds: int, entropy: list[int]) -> np.ndarray:
    """Returns each unit's fold. It splits units, because on image rows the repeats would be largely the same."""
    state = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=state)
    assigned, blocks = np.empty(len(units), int), units[block_column(units)].to_numpy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, rows) in enumerate(splitter.split(units, target.strata(units["label"].to_numpy()), blocks)):
            assigned[rows] = fold
    return assigned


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
        can_score = units.groupby("site")["label"].agg(lambda labels: target.is_informative(labels.to_numpy()))
        if lacking := naturally_sorted(can_score.index[~can_score.astype(bool)]):
            fault = f"{target.words.too_little}, and so no {target.metric(target.discrimination_metric).title}"
            return [f"These sites have {fault} of their own: {truncated_list(lacking)}."]
        return []

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        members, by_group = [], units.drop(columns="site")
        for fold, site in enumerate(naturally_sorted(units["site"])):
            outer = np.where(units["site"] == site, fold, fold + 1)
            need = f"Without the site '{site}', {self.inner_folds} inner folds need"
            members += inner_members(by_group, target, outer, (0, fold), self.inner_folds, self.seed, need)
        return members_table(units, target, members)
