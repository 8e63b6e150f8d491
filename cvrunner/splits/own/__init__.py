"""The user's own splits, in the forms that people and their tools save them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.splits.cross_validation import nested_splits
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import NEVER_HELD_OUT, TEST, TRAIN, VALIDATION, members_table
from cvrunner.splits.own.files import SplitFiles
from cvrunner.splits.own.matching import IdColumns, match_patients, role_grid
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class OwnSplits:
    files: SplitFiles
    names: IdColumns
    design: Design
    inner_folds: int
    fixed: FixedSplit  # finds the validation patients where the file has none

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        return self._members(units, target)[1]

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        return self._members(units, target)[0]

    @cached_property
    def _read(self) -> tuple[pd.DataFrame, list[str]]:
        return self.files.entries(self.design, self.names)

    def _members(self, units: pd.DataFrame, target: Target) -> tuple[pd.DataFrame, list[str]]:
        entries, notes = self._read
        name, notes = self.files.name, list(notes)
        if not (entries["role"] == TEST).any() and (entries["role"] == VALIDATION).any():
            entries = entries.assign(role=entries["role"].replace(VALIDATION, TEST))
            notes.append(f"{name} has no test set, so its validation patients are the ones held out and scored.")
        lists_members = self.design == "cv" and entries["inner"].nunique() > 1
        several = entries.groupby(["repeat", "fold"]).ngroups > 1
        if self.design == "cv" and several and not lists_members and (entries["role"] == VALIDATION).any():
            entries = entries.assign(role=entries["role"].replace(VALIDATION, TRAIN))
            notes.append(f"The validation patients of {name} join its training patients, who form the inner folds.")
        entries, unmatched = match_patients(entries, self.names, name)
        grid = role_grid(entries, units, name)
        notes += unmatched

        if self.design == "fixed-split":
            roles = _one_split(grid, name)
            if VALIDATION not in roles:
                roles[roles == TRAIN] = self.fixed.with_validation(units[roles == TRAIN], target)
                chosen = counted(units.loc[roles == VALIDATION, "patient"].nunique(), "patient")
                notes.append(f"{name} has no validation set, so {chosen} of its training set became one.")
            return members_table(units, target, [((0, 0, 0), roles)]), notes

        if lists_members:
            _require_cross_validation(grid, name)
            table = members_table(units, target, list(zip(grid.index, grid.to_numpy(), strict=True)))
        else:
            table = nested_splits(units, target, _outer_folds(grid, name), self.inner_folds, self.fixed.seed)
        if len(only_train := grid.columns[(grid == TRAIN).all()].unique()):
            notes.append(
                f"{name} never holds out {counted(len(only_train), 'patient')}, who only train: "
                f"{truncated_list(only_train)}."
            )
        return table, notes


def _one_split(grid: pd.DataFrame, name: str) -> np.ndarray:
    if len(grid) > 1:
        raise InputError(f"{name} holds {len(grid)} splits, and fixed-split runs one. Use cv.")
    roles = grid.to_numpy()[0].copy()
    if TRAIN not in roles or TEST not in roles:
        raise InputError(f"{name} needs both training and test patients.")
    return roles


def _outer_folds(grid: pd.DataFrame, name: str) -> list[np.ndarray]:
    """Returns each unit's fold in each repeat. Consecutive splits may make up several repeats."""
    repeats: list[np.ndarray] = []
    if len(grid) == 1:
        raise InputError(f"{name} holds one split, and cv needs at least two folds. Use fixed-split.")
    if not (grid == TEST).any(axis=1).all():
        raise InputError(f"{name}: some of its {len(grid)} splits hold out no patient of the cohort.")
    for _, splits in (grid == TEST).groupby("repeat"):
        for position, held_out in enumerate(splits.to_numpy()):
            if not position or (repeats[-1][held_out] != NEVER_HELD_OUT).any():
                repeats.append(np.full(len(held_out), NEVER_HELD_OUT))
            repeats[-1][held_out] = repeats[-1].max() + 1
    scored = np.array(repeats) != NEVER_HELD_OUT
    if len({each.max() for each in repeats}) > 1 or repeats[0].max() == 0 or (scored != scored[0]).any():
        again = grid.columns[(grid == TEST).groupby("repeat").sum().max() > 1].unique()
        if len(again):
            raise InputError(
                f"The splits in {name} are not folds: their test sets overlap, as in {truncated_list(again, 5)}. "
                "Cross-validation holds out each patient once a repeat. Run fixed-split on each split instead."
            )
        raise InputError(f"{name}: every repeat needs the same patients and number of folds, and at least two folds.")
    return repeats


def _require_cross_validation(grid: pd.DataFrame, name: str) -> None:
    sizes: Sequence[int] = [len(grid.index.unique(level)) for level in grid.index.names]
    if np.prod(sizes) != len(grid) or min(sizes[1:]) < 2:
        raise InputError(f"{name}: cv needs two or more folds in every repeat, and the same `inner` in every fold.")
    roles = grid.to_numpy().reshape(*sizes, -1)
    tested, validated = (roles == TEST).all(axis=2), (roles == VALIDATION).sum(axis=2)
    wrong = (tested != (roles == TEST).any(axis=2)) | (~tested & (validated != 1))
    faulty = (wrong.any(axis=(0, 1)) | (tested.sum(axis=1) != 1).any(axis=0)) & (grid != TRAIN).any().to_numpy()
    if faulty.any():
        raise InputError(
            f"{name}: in each repeat a patient must be held out from every member of one fold, and validate one "
            f"member of each other fold. These are not: {truncated_list(grid.columns[faulty].unique())}."
        )
