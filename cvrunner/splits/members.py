"""The splits table that every scheme returns, and the checks and views of it.

Its columns are repeat, fold, inner, patient, group, label and role, with any unit and site. One (repeat, fold, inner)
is one member, and lists every unit once, as `train`, `validation` or `test`.
"""

from typing import Protocol

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.targets.interface import Target

ROLES = np.array(["train", "validation", "test"])
TRAIN, VALIDATION, TEST = range(3)
NEVER_HELD_OUT = -1  # in place of a fold
UNUSED = "unused"  # the role of a unit that a fold does without, as on a learning curve
# With fewer groups, a class cannot train, validate and be tested at once.
MIN_BLOCKS = 3

MemberSplit = tuple[tuple[int, int, int], np.ndarray]  # its repeat, fold and inner fold, and each unit's role


class Splitter(Protocol):
    """A way to split a cohort. It knows nothing of models, and never divides a group or a site."""

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        """Refuses a cohort that cannot be split, and returns notes on one that can.

        It refuses only what merging groups could not mend, so it can run before the images are decoded.
        """

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        """Returns the splits table."""


def block_column(units: pd.DataFrame) -> str:
    """Returns the column whose values a split keeps whole. A site holds whole groups."""
    return "site" if "site" in units else "group"


def require_blocks(
    units: pd.DataFrame, target: Target, needed: int, need: str, advice: str, least: int = MIN_BLOCKS
) -> list[str]:
    """Refuses a cohort with too few groups or sites for `needed` parts, and returns a note on any rare class.

    Two of the target's needed classes must have `least` of them each, and the others may be rarer.
    """
    block, least, labels = block_column(units), min(needed, least), units["label"].to_numpy()
    found = target.count_by_class(labels, units[block])
    if found.nlargest(2).min() < least:
        label = found.nlargest(2).index[-1]
        patients = units.loc[target.class_of(labels) == label, "patient"].nunique()
        raise InputError(
            f"{need} at least {least} {block}s of {target.required_classes}, but '{target.classes[label]}' has "
            f"{counted(found[label], block)}. "
            + (f"These hold {patients:,} patients." if patients >= least else "This cohort is too small.")
        )
    if (total := units[block].nunique()) < needed or np.bincount(target.strata(labels)).max() < needed:
        raise InputError(
            f"{need} at least {needed} {block}s, and as many patients of one "
            f"{'class' if target.predicts_classes else 'stratum'}; there are {total:,}. {advice}"
        )
    rare = [f"'{target.classes[label]}' has {counted(count, block)}" for label, count in found[found < needed].items()]
    if rare and len(found) > 1:
        return [
            f"Some classes have fewer {block}s than the {needed} parts of the split: {truncated_list(rare)}. "
            "Some fits never see such a class, and some test sets lack it, so its results mean little. "
            "Consider joining it with another."
        ]
    return []


def require_learnable(units: pd.DataFrame, target: Target, members: list[MemberSplit]) -> None:
    """Refuses a member with an empty set or with nothing to learn from."""
    for (repeat, fold, _), roles in members:
        for role in np.flatnonzero(np.bincount(roles, minlength=len(ROLES)) == 0):
            raise InputError(
                f"The groups are too few or too uneven: repeat {repeat}, fold {fold} has an empty {ROLES[role]} set. "
                "Use fewer folds or smaller groups."
            )
        if not target.is_informative(units["label"].to_numpy()[roles != TEST]):
            lacking = target.words.too_little
            raise InputError(f"Repeat {repeat}, fold {fold} leaves {lacking} to learn from. Use other folds.")


def members_table(units: pd.DataFrame, target: Target, members: list[MemberSplit]) -> pd.DataFrame:
    """Returns the splits table of members that `require_learnable` accepts."""
    require_learnable(units, target, members)
    member_ids = np.repeat([member_id for member_id, _ in members], len(units), axis=0)
    rows = units.iloc[np.tile(np.arange(len(units)), len(members))]
    table = pd.concat(
        [pd.DataFrame(member_ids, columns=["repeat", "fold", "inner"]), rows.reset_index(drop=True)], axis=1
    )
    table.insert(table.columns.get_loc("label") + 1, "role", ROLES[np.concatenate([roles for _, roles in members])])
    return table


def fold_roles(splits: pd.DataFrame) -> dict[tuple[int, int], np.ndarray]:
    """Returns the (members, units) array of roles of each (repeat, fold)."""
    # Three shared strings take a fifth of the memory of an array of text, and a benchmark holds thousands of folds.
    codes, names = pd.factorize(splits["role"])
    roles, inner = names.to_numpy(object)[codes], splits["inner"].to_numpy()
    return {
        (int(repeat), int(fold)): roles[rows].reshape(len(np.unique(inner[rows])), -1)
        for (repeat, fold), rows in sorted(splits.groupby(["repeat", "fold"]).indices.items())
    }


def subsample_training_groups(
    roles: np.ndarray, units: pd.DataFrame, target: Target, share: float, entropy: list[int]
) -> np.ndarray:
    """Returns the (members, units) roles with only a fraction of the training groups, for a learning curve.

    Each inner fold keeps that fraction of each stratum's groups, and at least one, and marks the others unused. The
    subsets of growing fractions are nested. A fixed split keeps its validation set.
    """
    group, names = pd.factorize(units["group"], sort=True)
    validates = roles == "validation"
    inner = np.where(validates.any(axis=0), validates.argmax(axis=0), -1)
    trains = (roles == "train").any(axis=0)
    strata = target.strata(units["label"].to_numpy()[trains])
    table = pd.DataFrame({"group": group[trains], "inner": inner[trains], "stratum": strata})
    groups = table.groupby("group").max()
    groups["draw"] = np.random.default_rng(entropy).permutation(len(names))[groups.index]
    ranks = groups.groupby(["inner", "stratum"])["draw"]
    dropped = groups.index[ranks.rank() > np.maximum(np.floor(share * ranks.transform("size") + 0.5), 1)]
    return np.where(np.isin(group, dropped), UNUSED, roles)
