"""Standard errors that allow for training, from each metric's values when a block of groups is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.inference import StandardError, without_rounding
from cvrunner.targets.interface import Target

BLOCKS = 30
GROUP_JACKKNIFE = "group jackknife"
# A table of replicates has these, and a column for each metric. `left_out` is the number of a block.
REPLICATE = ["test", "repeat", "left_out", "backbone", "method"]


def blocks_of(groups: np.ndarray, seed: int) -> np.ndarray:
    """Returns each patient's block. Blocks are not stratified, since a new cohort's classes would vary too."""
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % BLOCKS


def replicate_scores(
    metrics: Sequence[str], p: np.ndarray, decisions: np.ndarray, labels: np.ndarray, folds: np.ndarray, target: Target
) -> np.ndarray:
    """Returns (models, metrics) scores, from one repeat's (models, patients, width) probabilities and its decisions."""
    decided = cache(lambda: target.encode(decisions))
    scored = map(target.metric, metrics)
    return np.column_stack(
        [each.estimates(labels, decided() if each.scores_decisions else p, folds) for each in scored]
    )


@dataclass(frozen=True)
class Refits:
    """The refits give each model's value of each metric without each block, averaged over the repeats."""

    values: Mapping[tuple[ModelId, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, replicates: pd.DataFrame) -> "Refits":
        """Reads a table of the REPLICATE columns and one for each metric. A block is the same in every repeat."""
        metrics = list(replicates.columns.drop(REPLICATE))
        means = replicates.groupby(["backbone", "method", "left_out"])[metrics].mean(skipna=False)
        by_model = means.groupby(["backbone", "method"])
        return cls({(model, metric): rows[metric].to_numpy(float) for model, rows in by_model for metric in metrics})

    def standard_error(self, pair: Pair, metric: str) -> StandardError | None:
        """Returns the jackknife's standard error of the difference, or None unless both models have all values."""
        first, second = (self.values.get((model, metric)) for model in pair)
        if first is None or second is None or first.shape != second.shape or np.isnan(first - second).any():
            return None
        gaps = without_rounding(first - second)
        return StandardError(float(np.sqrt((len(gaps) - 1) * gaps.var())), len(gaps) - 1, gaps - gaps.mean())
