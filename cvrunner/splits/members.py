"""The table that every scheme gives: repeat, fold, inner, patient, group, label, role; and any unit and site.

One (repeat, fold, inner) is one member, and lists every unit once, as `train`, `validation` or `test`.
"""

from typing import Protocol

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import counted

ROLES = np.array(["train", "validation", "test"])
TRAIN, VALIDATION, TEST = range(3)
NEVER_HELD_OUT = -1  # in place of a fold


class Scheme(Protocol):
    """A way to split. It knows nothing of models, and never cuts a group or a site."""

    def check(self, units: pd.DataFrame, outcome: Outcome) -> list[str]:
        """Refuses what joining groups could not mend, so it can be asked before the images are decoded. Gives notes."""

    def split(self, units: pd.DataFrame, outcome: Outcome) -> pd.DataFrame: ...


def block_column(units: pd.DataFrame) -> str:
    """What a split keeps whole. A site holds whole groups."""
    return "site" if "site" in units else "group"


def require_blocks(units: pd.DataFrame, outcome: Outcome, needed: int, need: str, advice: str) -> None:
    block = block_column(units)
    for label, name in enumerate(outcome.classes):
        own = units[units["label"] == label]
        if (found := own[block].nunique()) < needed:
            if found < 2 or not advice:
                patients = own["patient"].nunique()
                advice = f"These hold {patients:,} patients." if patients >= needed else "This cohort is too small."
            raise InputError(
                f"{need} at least {needed} {block}s of each class, but '{name}' has {counted(found, block)}. {advice}"
            )


def members_table(
    units: pd.DataFrame, outcome: Outcome, members: list[tuple[tuple[int, int, int], np.ndarray]]
) -> pd.DataFrame:
    labels, classes = units["label"].to_numpy(), len(outcome.classes)
    for (repeat, fold, _), roles in members:
        counts = np.bincount(classes * roles + labels, minlength=len(ROLES) * classes).reshape(-1, classes)
        for role, label in np.argwhere(counts == 0):
            raise InputError(
                f"The groups are too few or too uneven: repeat {repeat}, fold {fold} has a {ROLES[role]} set with no "
                f"'{outcome.classes[label]}' patient. Use fewer folds or smaller groups."
            )
    places = np.repeat([place for place, _ in members], len(units), axis=0)
    rows = units.iloc[np.tile(np.arange(len(units)), len(members))]
    table = pd.concat([pd.DataFrame(places, columns=["repeat", "fold", "inner"]), rows.reset_index(drop=True)], axis=1)
    table.insert(table.columns.get_loc("label") + 1, "role", ROLES[np.concatenate([roles for _, roles in members])])
    return table


def fold_roles(splits: pd.DataFrame) -> dict[tuple[int, int], np.ndarray]:
    """For each (repeat, fold), the (members, units) array of roles."""
    return {
        (int(repeat), int(fold)): rows["role"].to_numpy(str).reshape(rows["inner"].nunique(), -1)
        for (repeat, fold), rows in splits.groupby(["repeat", "fold"])
    }
