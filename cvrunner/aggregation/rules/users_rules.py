"""A user's own way to turn a patient's images into one probability."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Aggregator, FittingData, Parameters, Traits
from cvrunner.core.errors import InputError, TaskError
from cvrunner.core.plugins import installed, load_installed
from cvrunner.targets.interface import Target

NAME = re.compile(r"[a-z][a-z0-9_]{0,49}")


@dataclass(frozen=True)
class PatientImages:
    """These are one patient's images, calibrated. With more than two classes, the numbers have a column a class."""

    probability: np.ndarray
    logit: np.ndarray
    magnification: np.ndarray  # text


class Rule(ABC):
    """A rule scores a patient from its images. A subclass sets `name` and writes `score`, and `fit` if it learns."""

    name: str
    description: str = "a user's rule"
    version: int = 1  # raise it after a change, and `predict` refuses runs that were fitted before

    def fit(self, patients: list[PatientImages], labels: np.ndarray) -> Mapping[str, Any]:
        """Returns named numbers or arrays, from the out-of-fold predictions of one fold's training patients.

        For survival, `labels` has a column of times and one of events.
        """
        return {}

    @abstractmethod
    def score(self, images: PatientImages, fitted: Mapping[str, np.ndarray]) -> Any:
        """Returns the patient's probability, or with more than two classes one for each."""


def installed_names() -> list[str]:
    return installed("rule")


def installed_rule(name: str) -> Rule:
    return load_installed("rule", name, checked_rule)


def is_rule(given: Any) -> bool:
    return isinstance(given, Rule) or (isinstance(given, type) and issubclass(given, Rule))


def checked_rule(given: Any) -> Rule:
    """Returns a valid rule, from an instance or from its class."""
    if not is_rule(given):
        raise InputError(f"A rule is a subclass of cvrunner.Rule, not {given!r}.")
    rule = given() if isinstance(given, type) else given
    if not NAME.fullmatch(str(getattr(rule, "name", ""))):
        raise InputError(f"{type(rule).__name__} needs a `name` of up to 50 small letters, digits and underscores.")
    return rule


def as_aggregator(rule: Rule) -> Aggregator:
    """Wraps a user's rule. Each call gets a copy, so that nothing which one fold leaves on it can reach another."""

    def fit(data: FittingData) -> Parameters:
        images = data.out_of_fold.images
        patients, labels = _patients(images), images.target.labels_for_rules(data.out_of_fold.labels)
        fitted = {
            key: np.array(value, order="C") for key, value in (copy.deepcopy(rule).fit(patients, labels) or {}).items()
        }
        for key, value in fitted.items():
            if value.dtype.kind not in "biuf" or not str(key).isidentifier():
                raise TaskError(
                    f"The rule {rule.name} fitted '{key}', but a run stores only numbers, under plain names."
                )
        return fitted

    def apply(predictions: ImagePredictions, fitted: Parameters) -> np.ndarray:
        fresh = copy.deepcopy(rule)
        scores = (fresh.score(images, fitted) for images in _patients(predictions))
        return np.array([_probabilities(score, predictions.target, rule.name) for score in scores])

    traits = Traits(rule.description, rule.version, is_users=True)
    return Aggregator(rule.name, traits, apply, fit, module=type(rule).__module__)


def _patients(predictions: ImagePredictions) -> list[PatientImages]:
    p, logit = predictions.target.squeeze(predictions.p), predictions.target.squeeze(predictions.logit)
    magnification = np.array(predictions.index.names)[predictions.index.magnification]
    rows = np.split(np.argsort(predictions.index.patient, kind="stable"), np.cumsum(predictions.index.sizes)[:-1])
    return [PatientImages(p[each], logit[each], magnification[each]) for each in rows]


def _probabilities(score: Any, target: Target, name: str) -> np.ndarray:
    p = np.asarray(score, float).ravel()
    if wanted := target.fault_of(p):
        raise TaskError(f"The rule {name} must score a patient with {wanted}, but gave {str(score)[:80]}.")
    return p
