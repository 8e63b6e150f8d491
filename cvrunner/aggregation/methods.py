"""Every aggregation method. To add one, add an entry to METHODS."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from cvrunner.aggregation.calibration import fit_logistic
from cvrunner.aggregation.evidence import Evidence, Fitting, Parameters

PAIR = "pair"
SELECTED = ("primary", "secondary")


@dataclass(frozen=True)
class Method:
    description: str
    score: Callable[[Evidence, Parameters], np.ndarray]  # one probability a patient
    fit: Callable[[Fitting], Parameters] = lambda fitting: {}
    # `each` backbone alone; the `pair` of primary and secondary; or the `primary`, with the secondary if there is one
    uses: Literal["each", "pair", "primary"] = "each"
    attends: Callable[[Evidence, Parameters], np.ndarray] | None = None  # each image's share of its patient's score
    must_beat_platt: bool = False
    # Its gap to `mean` grows and shrinks with the fitted temperature, which the paired tests must allow for.
    follows_temperature: bool = False


def _across(means: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """The weighted mean over the magnifications that each patient has."""
    return np.nansum(means * weights, axis=1) / np.sum(~np.isnan(means) * weights, axis=1)


def _vote(e: Evidence, _: Parameters) -> np.ndarray:
    return (np.bincount(e.bags.patient, e.p >= 0.5) + 0.5) / (np.bincount(e.bags.patient) + 1)


def _logistic(description: str, both: bool) -> Method:
    def mean_logits(e: Evidence) -> np.ndarray:
        return np.column_stack([e.bags.mean(z) for z in ((e.logit, e.secondary_logit) if both else (e.logit,))])

    return Method(
        description,
        lambda e, fitted: expit(fitted["theta"][0] + mean_logits(e) @ fitted["theta"][1:]),
        lambda f: {"theta": fit_logistic(mean_logits(f.out_of_fold.evidence), f.out_of_fold.labels)},
        uses="pair" if both else "each",
        must_beat_platt=both,
    )


def _network(description: str, name: str) -> Method:
    def network() -> Any:
        # Imported on use, so that reports can describe the methods without torch.
        return getattr(import_module("cvrunner.aggregation.attention"), name)

    return Method(
        description,
        lambda e, fitted: network().apply_fitted(e, fitted)[0],
        lambda fitting: network().fit(fitting),
        uses="primary",
        attends=lambda e, fitted: network().apply_fitted(e, fitted)[1],
        must_beat_platt=True,
    )


METHODS = {
    "mean": Method("mean of the calibrated image probabilities", lambda e, _: e.bags.mean(e.p)),
    "vote": Method("smoothed share of the images called positive", _vote),
    "confidence": Method("mean weighted by each image's confidence", lambda e, _: e.bags.mean(e.p, e.confidence)),
    "entropy": Method("mean weighted by one minus each image's entropy", lambda e, _: e.bags.mean(e.p, e.certainty)),
    "magnification_equal": Method(
        "mean over magnifications of each one's mean", lambda e, _: _across(e.bags.mean_by_magnification(e.p), 1)
    ),
    "magnification_reliability": Method(
        "magnification means weighted by their Brier skill",
        lambda e, _: _across(e.bags.mean_by_magnification(e.p), e.magnification_weights),
    ),
    "hierarchical": Method(
        "entropy weights within a magnification, Brier skill across them",
        lambda e, _: _across(e.bags.mean_by_magnification(e.p, e.certainty), e.magnification_weights),
    ),
    "attention": _network("attention network over each image's reliability features", "StudyAttention"),
    "mean_uncalibrated": Method(
        "mean without the temperature",
        lambda e, _: e.bags.mean(expit(e.logit * e.temperature)),
        follows_temperature=True,
    ),
    "mean_logit": Method(
        "sigmoid of the mean calibrated logit", lambda e, _: expit(e.bags.mean(e.logit)), follows_temperature=True
    ),
    "platt": _logistic("logistic regression on the mean logit", both=False),
    "pair_mean": Method(
        "mean of both backbones' means", lambda e, _: e.bags.mean(e.p + expit(e.secondary_logit)) / 2, uses="pair"
    ),
    "stack": _logistic("logistic regression on both backbones' mean logits", both=True),
    "attention_anchored": _network("attention over the image logits, starting as platt", "AnchoredAttention"),
}


def series_of(backbones: list[str], methods: list[str], selected: bool) -> list[tuple[str, str]]:
    """The (backbone, method) of each column of results. `selected` adds the backbones chosen inside each fold."""
    several = len(backbones) > 1
    names = [*backbones, *SELECTED] if selected and several else backbones
    each = [(name, method) for name in names for method in methods if METHODS[method].uses == "each"]
    joint = ("pair", "primary") if several else ("primary",)
    return each + [(PAIR if several else backbones[0], method) for method in methods if METHODS[method].uses in joint]
