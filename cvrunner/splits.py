"""Patients to folds. A group is never cut.

Both designs give the same table: repeat, fold, inner, patient, group, label, role. One (repeat, fold, inner) is one
member, and lists every patient once, as `train`, `validation` or `test`.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from cvrunner.errors import InputError, counted

ROLES = np.array(["train", "validation", "test"])
SHUFFLES = 200

Classes = tuple[str, str]


def cross_validation(
    patients: pd.DataFrame, classes: Classes, folds: int, repeats: int, inner_folds: int, seed: int
) -> pd.DataFrame:
    """Repeated stratified group K-fold. More repeats leave the earlier ones as they were."""
    return nested(patients, classes, outer_folds(patients, classes, folds, repeats, seed), inner_folds, seed)


def outer_folds(patients: pd.DataFrame, classes: Classes, folds: int, repeats: int, seed: int) -> list[np.ndarray]:
    """Each patient's fold, in each repeat."""
    _require_groups(patients, classes, folds, f"{folds} folds need", "Use fewer --folds.")
    return [_deal(patients, folds, [seed, repeat]) for repeat in range(repeats)]


def nested(
    patients: pd.DataFrame, classes: Classes, repeats: list[np.ndarray], inner_folds: int, seed: int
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
                _require_groups(patients[~held_out], classes, inner_folds, need, "Use fewer --inner-folds.")
                inner = np.full(len(patients), -1)
                inner[~held_out] = _deal(patients[~held_out], inner_folds, [seed, repeat, fold + 1])
            for member in range(inner_folds):
                tables.append(((repeat, fold, member), np.where(held_out, 2, inner == member)))
    return members_table(patients, classes, tables)


def fixed_split(
    patients: pd.DataFrame, classes: Classes, train_fraction: float, validation_fraction: float, seed: int
) -> pd.DataFrame:
    """Shuffled whole groups fill each class's train, validation and test counts as nearly as they can."""
    _require_groups(patients, classes, 3, "Train, validation and test sets need", "This cohort is too small.")
    group, _ = pd.factorize(patients["group"], sort=True)
    sizes = pd.crosstab(group, patients["label"].to_numpy()).to_numpy()
    targets = np.array([_role_counts(count, train_fraction, validation_fraction) for count in sizes.sum(axis=0)]).T
    random = np.random.default_rng(seed)
    best, best_miss = np.zeros(len(sizes), int), (np.inf, np.inf)
    for _ in range(SHUFFLES):
        roles, room = np.zeros(len(sizes), int), targets.copy()
        for index in random.permutation(len(sizes)):
            overflow = np.maximum(sizes[index] - np.maximum(room, 0), 0).sum(axis=1)
            roles[index] = overflow.argmin()
            room[roles[index]] -= sizes[index]
        miss = ((room == targets).sum(), np.abs(room).sum())
        if miss < best_miss:
            best, best_miss = roles, miss
        if miss == (0, 0):
            break
    return members_table(patients, classes, [((0, 0, 0), best[group])])


def _role_counts(count: int, train_fraction: float, validation_fraction: float) -> tuple[int, int, int]:
    # Halves round up; the epsilon keeps 0.7 × 45 from falling just under 31.5.
    train, validation = (int(count * fraction + 0.5 + 1e-9) for fraction in (train_fraction, validation_fraction))
    validation = min(max(validation, 1), count - 2)
    train = min(max(train, 1), count - validation - 1)
    return train, validation, count - train - validation


def _deal(patients: pd.DataFrame, folds: int, entropy: list[int]) -> np.ndarray:
    """Each patient's fold. One row a patient: on image rows the repeats would be largely one repeat."""
    state = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=state)
    assigned = np.empty(len(patients), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, rows) in enumerate(splitter.split(patients, patients["label"], patients["group"].to_numpy())):
            assigned[rows] = fold
    return assigned


def _require_groups(patients: pd.DataFrame, classes: Classes, needed: int, need: str, advice: str) -> None:
    for label, name in enumerate(classes):
        found = patients.loc[patients["label"] == label, "group"].nunique()
        if found < needed:
            advice = advice if found >= 2 else "This cohort is too small."
            raise InputError(
                f"{need} at least {needed} groups of each class, but '{name}' has {counted(found, 'group')}. {advice}"
            )


def members_table(
    patients: pd.DataFrame, classes: Classes, members: list[tuple[tuple[int, int, int], np.ndarray]]
) -> pd.DataFrame:
    labels = patients["label"].to_numpy()
    for (repeat, fold, _), roles in members:
        for role, label in np.argwhere(np.bincount(2 * roles + labels, minlength=6).reshape(3, 2) == 0):
            raise InputError(
                f"The groups are too few or too uneven: repeat {repeat}, fold {fold} has a {ROLES[role]} set with no "
                f"'{classes[label]}' patient. Use fewer folds or smaller groups."
            )
    places = np.repeat([place for place, _ in members], len(patients), axis=0)
    rows = patients[["patient", "group", "label"]].iloc[np.tile(np.arange(len(patients)), len(members))]
    table = pd.concat([pd.DataFrame(places, columns=["repeat", "fold", "inner"]), rows.reset_index(drop=True)], axis=1)
    return table.assign(role=ROLES[np.concatenate([roles for _, roles in members])])


def fold_roles(splits: pd.DataFrame) -> dict[tuple[int, int], np.ndarray]:
    """For each (repeat, fold), the (members, patients) array of roles."""
    return {
        (int(repeat), int(fold)): rows["role"].to_numpy(str).reshape(rows["inner"].nunique(), -1)
        for (repeat, fold), rows in splits.groupby(["repeat", "fold"])
    }
