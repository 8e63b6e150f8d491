"""Chooses the thresholds of operating points, from out-of-fold predictions alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from cvrunner.config.operating_point import OperatingPoint
from cvrunner.targets.binary import choose_threshold
from cvrunner.targets.interface import Target


def choose_point_thresholds(
    points: Sequence[OperatingPoint], target: Target, out_of_fold: np.ndarray, labels: np.ndarray
) -> list[float]:
    """Returns each point's threshold, from one model's (patients, width) out-of-fold probabilities.

    A patient is positive at a point if the probabilities of `point.dichotomy(target).labels` sum to this or more.
    """
    thresholds = []
    for point in points:
        dichotomy = point.dichotomy(target)
        p = target.classification.probability_of(dichotomy, out_of_fold)
        thresholds.append(choose_threshold(point.criterion, p, dichotomy.contains(labels).astype(int)))
    return thresholds


def distinct_points(points: Iterable[OperatingPoint], target: Target) -> list[OperatingPoint]:
    """Returns each point once, however its class is spelt, and refuses any that does not suit the target."""
    distinct: dict[object, OperatingPoint] = {}
    for point in points:
        distinct.setdefault((point.criterion, point.dichotomy(target)), point)
    return list(distinct.values())
