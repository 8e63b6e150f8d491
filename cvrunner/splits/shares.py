"""A fold with only a share of its training groups, for a learning curve."""

import numpy as np
import pandas as pd

from cvrunner.splits.members import UNUSED


def with_share(roles: np.ndarray, units: pd.DataFrame, share: float, entropy: list[int]) -> np.ndarray:
    """(members, units) roles, in which the other groups are unused. A smaller share's groups are among a larger's.

    Each inner fold keeps that share of each class's groups, and at least one. A fixed split keeps its validation set.
    """
    group, names = pd.factorize(units["group"], sort=True)
    validates = roles == "validation"
    inner = np.where(validates.any(axis=0), validates.argmax(axis=0), -1)
    trains = (roles == "train").any(axis=0)
    table = pd.DataFrame({"group": group, "inner": inner, "label": units["label"].to_numpy()})[trains]
    groups = table.groupby("group").max()
    groups["lot"] = np.random.default_rng(entropy).permutation(len(names))[groups.index]
    lots = groups.groupby(["inner", "label"])["lot"]
    dropped = groups.index[lots.rank() > np.maximum(np.floor(share * lots.transform("size") + 0.5), 1)]
    return np.where(np.isin(group, dropped), UNUSED, roles)
