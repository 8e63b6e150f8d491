"""Standard errors that allow for training, from each metric's values when a part of the cohort is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.aligned import per_patient
from cvrunner.evaluation.gaps import exact
from cvrunner.evaluation.inference import StandardError
from cvrunner.targets.interface import Target

BLOCKS = 30
GROUP_JACKKNIFE, FOLD_JACKKNIFE = "group jackknife", "fold jackknife"
# A table of replicates has these, and a column for each metric. `left_out` is the number of a block, or of a fold.
REPLICATE = ["test", "repeat", "left_out", "backbone", "method"]


def blocks_of(groups: np.ndarray, seed: int) -> np.ndarray:
    """Each patient's block. Dealt without regard to class, since a new cohort's classes would vary too."""
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % BLOCKS


def replicate_scores(
    metrics: Sequence[str], p: np.ndarray, labels: np.ndarray, folds: np.ndarray, target: Target
) -> np.ndarray:
    """(series, metrics), from one repeat's (series, patients, width) probabilities."""

    def score(metric: str) -> np.ndarray:
        if metric == "auroc":
            return _aurocs(p, labels, target)
        if metric != "auroc_per_fold":
            return per_patient(metric, p, labels, target).mean(axis=1)
        cells = [rows for fold in np.unique(folds) if np.ptp(labels[rows := folds == fold])]
        return np.mean([_aurocs(p[:, rows], labels[rows], target) for rows in cells or [folds == folds[0]]], axis=0)

    return np.column_stack([score(metric) for metric in metrics])


def _aurocs(p: np.ndarray, labels: np.ndarray, target: Target) -> np.ndarray:
    """Of all series at once, by their sums of ranks. NaN on one class."""
    if not np.ptp(labels):
        return np.full(len(p), np.nan)
    targets = target.encode(labels)
    present = targets.any(axis=0)
    own, ranks = targets.sum(axis=0)[present], (rankdata(p, axis=1) * targets).sum(axis=1)[:, present]
    return np.mean((ranks - own * (own + 1) / 2) / (own * (len(labels) - own)), axis=1)


@dataclass(frozen=True)
class Refits:
    """For each test, series and metric, its (repeats, parts left out) values."""

    values: Mapping[tuple[str, ModelId, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, replicates: pd.DataFrame) -> "Refits":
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

    def spread(self, test: str, pair: Pair, metric: str) -> StandardError | None:
        """None unless both methods have all their values."""
        own, other = (self.values.get((test, series, metric)) for series in pair)
        if own is None or other is None or own.shape != other.shape or np.isnan(own - other).any():
            return None
        gaps = exact(own - other)
        repeats, parts = gaps.shape
        if test == FOLD_JACKKNIFE:
            return StandardError(float(np.sqrt((parts - 1) * gaps.var(axis=1).mean())), repeats * (parts - 1))
        # A block is the same in every repeat, so it is left out of the whole study.
        studies = gaps.mean(axis=0)
        return StandardError(float(np.sqrt((parts - 1) * studies.var())), parts - 1, studies - studies.mean())
