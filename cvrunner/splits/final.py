"""The split of a final model, which is one fold that holds no patient out."""

import numpy as np
import pandas as pd

from cvrunner.splits.cross_validation import inner_members
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import NEVER_HELD_OUT, ROLES, VALIDATION
from cvrunner.targets.interface import Target


def final_inner_folds(units: pd.DataFrame, target: Target, splits: pd.DataFrame, seed: int) -> np.ndarray:
    """Splits all units as each fold of the run's `splits` split its own, and returns the member that validates on each.

    A unit has -1 if it trains every member. With one member, that goes for its whole training set.
    """
    if (members := splits["inner"].nunique()) == 1:
        train, validation = (float(np.mean(splits["role"] == role)) for role in ROLES[:2])
        return FixedSplit(train, validation, seed).with_validation(units, target) - 1
    # The user's own splits may keep some patients in training throughout.
    is_split = units["patient"].isin(splits.loc[splits["role"] != "train", "patient"]).to_numpy()
    outer, need = np.where(is_split, 1, NEVER_HELD_OUT), f"{members} inner folds need"
    validates = np.array([roles for _, roles in inner_members(units, target, outer, (0, 0), members, seed, need)])
    return np.where(is_split, (validates == VALIDATION).argmax(axis=0), -1)


def final_splits(units: pd.DataFrame, inner: np.ndarray, members: int) -> pd.DataFrame:
    """Returns the splits table of those inner folds."""
    tables = [
        units.assign(repeat=0, fold=0, inner=member, role=ROLES[1 * (inner == member)]) for member in range(members)
    ]
    return pd.concat(tables, ignore_index=True)
