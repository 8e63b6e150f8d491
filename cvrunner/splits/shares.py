"""A fold with only a share of its training groups, for a learning curve."""

import numpy as np
import pandas as pd

from cvrunner.splits.members import UNUSED


def with_share(roles: np.ndarray, units: pd.DataFrame, share: float, entropy: list[int]) -> np.ndarray:
    """Returns the (members, units) roles with only a fraction of the training groups, for a learning curve.

    Each inner fold keeps that fraction of each class's groups, and at least one, and the others are marked unused. The
    subsets of growing fractions are nested. A fixed split keeps its validation set.
    """
    group, names = pd.factorize(units["group"], sort=True)
    validates = roles == "validation"
    inner = np.where(validates.any(axis=0), validates.argmax(axis=0), -1)
    trains = (roles == "train").any(axis=0)
    table = pd.DataFrame({"group": group, "inner": inner, "label": units["label"].to_numpy()})[trains]
    groups = table.groupby("group").max()
    groups["draw"] = np.random.default_rng(entropy).permutation(len(names))[groups.index]
    ranks = groups.groupby(["inner", "label"])["draw"]
    dropped = groups.index[ranks.rank() > np.maximum(np.floor(share * ranks.transform("size") + 0.5), 1)]
    return np.where(np.isin(group, dropped), UNUSED, roles)
