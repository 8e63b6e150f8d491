"""Standard errors that allow for training, from each metric's values when a part of the cohort is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.inference import StandardError, without_rounding
from cvrunner.targets.interface import Target

BLOCKS = 30
GROUP_JACKKNIFE, FOLD_JACKKNIFE = "group jackknife", "fold jackknife"
# A table of replicates has these, and a column for each metric. `left_out` is the number of a block, or of a fold.
REPLICATE = ["test", "repeat", "left_out", "backbone", "method"]


def blocks_of(groups: np.ndarray, seed: int) -> np.ndarray:
    """Returns each patient's block. Blocks are not stratified, since a new cohort's classes would vary too."""
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % BLOCKS


def replicate_scores(
    metrics: Sequence[str], p: np.ndarray, labels: np.ndarray, folds: np.ndarray, target: Target
) -> np.ndarray:
    """Returns (models, metrics) scores, from one repeat's (models, patients, width) probabilities."""
    return np.column_stack([target.metric(name).estimates(labels, p, folds) for name in metrics])


@dataclass(frozen=True)
class Refits:
    """The refits give (repeats, parts left out) values for each test, model and metric."""

    values: Mapping[tuple[str, ModelId, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, replicates: pd.DataFrame) -> "Refits":
        """Reads a table of the REPLICATE columns and one for each metric."""
        values, metrics = {}, replicates.columns.drop(REPLICATE)
        repeats, ordered = replicates["repeat"].nunique(), replicates.sort_values(["repeat", "left_out"])
        numbers = ordered[metrics].to_numpy(float)
        for (test, backbone, method), rows in ordered.groupby(["test", "backbone", "method"]).indices.items():
            # Users' own splits may allow a test in only some repeats, or give them different numbers of folds.
            sizes = np.unique(ordered["repeat"].to_numpy()[rows], return_counts=True)[1]
            if len(sizes) == repeats and not np.ptp(sizes):
                for metric, column in zip(metrics, numbers[rows].T, strict=True):
                    values[test, (backbone, method), metric] = column.reshape(repeats, -1)
        return cls(values)

    def standard_error(self, test: str, pair: Pair, metric: str) -> StandardError | None:
        """Returns that jackknife's standard error of the difference, or None unless both models have all values."""
        first, second = (self.values.get((test, model, metric)) for model in pair)
        if first is None or second is None or first.shape != second.shape or np.isnan(first - second).any():
            return None
        gaps = without_rounding(first - second)
        repeats, parts = gaps.shape
        if test == FOLD_JACKKNIFE:
            return StandardError(float(np.sqrt((parts - 1) * gaps.var(axis=1).mean())), repeats * (parts - 1))
        # A block is the same in every repeat, so it is left out of the whole study.
        studies = gaps.mean(axis=0)
        return StandardError(float(np.sqrt((parts - 1) * studies.var())), parts - 1, studies - studies.mean())
