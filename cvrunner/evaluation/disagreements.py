"""The patients on whom methods disagree."""

import numpy as np
import pandas as pd

from cvrunner.evaluation.aligned import Predictions


def drivers(differences: np.ndarray) -> np.ndarray:
    """Up to three patients with the largest differences, largest first."""
    top = np.argsort(-np.abs(differences), kind="stable")[:3]
    return top[differences[top] != 0]


def decisions_wrong(data: Predictions) -> pd.DataFrame:
    """For patients whose decision changes, the share of repeats that each method gets wrong; most divided first.

    The index is each one's position in `data`.
    """
    shares = {series: 1 - data.per_patient("accuracy", series).mean(axis=0) for series in data.probabilities}
    table = pd.DataFrame(shares).rename_axis(columns=["backbone", "method"])
    agreement = (table.mean(axis=1) - 0.5).abs()
    return table.loc[agreement[agreement < 0.5].sort_values(kind="stable").index]
