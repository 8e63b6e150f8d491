"""What follows from the interval of a difference: its verdict, and how many patients would settle it."""

import numpy as np
from scipy.special import chdtri

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.inference import ALPHA, StandardError
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.metrics import Metric, WeightedMetric

# A margin may give away at most this share of the reference's skill, as is usual in trials of non-inferiority.
MAX_SKILL_LOST = 0.5


def verdict_of(least_gain: float, most_gain: float, margin: float | None) -> str:
    """Returns the verdict, which rests on the ends of the interval alone."""
    if least_gain > 0:
        return "better"
    if most_gain < 0:
        return "worse"
    if margin and least_gain > -margin:
        return "equivalent" if most_gain < margin else "non-inferior"
    return "inconclusive"


def skill(data: Predictions, model: ModelId, metric: Metric) -> float:
    """Returns by how much a model's score is better than that of one which knows nothing of the patients."""
    labels, scored = data.labels, data.scored_by(metric, model)
    score = np.mean([metric.estimates(labels, p[None], folds) for p, folds in zip(scored, data.folds, strict=True)])
    gain = float(score) - _no_skill(data, model, metric)
    return -gain if metric.lower_is_better else gain


def _no_skill(data: Predictions, model: ModelId, metric: Metric) -> float:
    labels, target = data.labels, data.target
    if metric.is_proper:
        encoded = target.encode(labels)
        return metric.estimate(labels, np.broadcast_to(encoded.mean(axis=0), encoded.shape))
    if (fixed := target.metric(metric.name.removesuffix("_per_fold")).no_skill(labels)) is not None:
        return float(np.mean(fixed))
    if not (metric.scores_decisions and isinstance(metric, WeightedMetric)):
        return np.nan
    # These are the model's own decisions, dealt out at random.
    count = len(target.classes)
    true, decided = np.divmod(np.arange(count**2), count)
    shares = np.outer(*(np.bincount(each.ravel(), minlength=count) for each in (labels, data.decisions(model))))
    return float(metric.score(true, target.encode(decided), shares.reshape(1, -1).astype(float))[0])


def patients_needed(patients: int, detectable: float, margin: float, error: StandardError) -> list[int]:
    """Returns how many patients would find a difference of the margin, followed by the ends of its 95 % interval.

    The number is proportional to a variance, and is known as well as that is: less well where a few terms make it up.
    """
    df = min(error.df, patients - 1)
    if error.terms is not None and (spread := np.var(error.terms**2)) > 0:
        df = min(df, 2 * len(error.terms) * np.mean(error.terms**2) ** 2 / spread)
    factors = 1, df / chdtri(df, ALPHA / 2), df / chdtri(df, 1 - ALPHA / 2)
    return [int(np.ceil(patients * (detectable / margin) ** 2 * factor)) for factor in factors]
