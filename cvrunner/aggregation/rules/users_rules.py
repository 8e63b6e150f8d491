"""A user's own way to turn a patient's images into one probability."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Parameters
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.core.errors import InputError, TaskError

ENTRY_POINTS = "cvrunner.rules"
NAME = re.compile(r"[a-z][a-z0-9_]{0,49}")
SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Images:
    """One patient's images, after calibration. With more than two classes, the first two have a column a class."""

    probability: np.ndarray
    logit: np.ndarray
    magnification: np.ndarray  # text


class Rule(ABC):
    """`cvrunner.Rule`. A subclass sets `name`, and writes `score`; and `fit`, if it learns anything."""

    name: str
    description: str = "a user's rule"
    version: int = 1  # raise it after a change, and `predict` refuses runs that were fitted before

    def fit(self, patients: list[Images], labels: np.ndarray) -> Mapping[str, Any]:
        """Named numbers or arrays, from the out-of-fold predictions of one fold's training patients."""
        return {}

    @abstractmethod
    def score(self, images: Images, fitted: Mapping[str, np.ndarray]) -> Any:
        """The patient's probability; with more than two classes, one for each."""


def installed_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def installed_rule(name: str) -> Rule:
    try:
        rule = checked(entry_points(group=ENTRY_POINTS)[name].load())
    except Exception as error:  # importing it runs its author's code
        raise InputError(f"Cannot load the installed rule '{name}': {type(error).__name__}: {error}") from error
    if rule.name != name:
        raise InputError(f"The rule '{rule.name}' is installed as '{name}'. Give its entry point its own name.")
    return rule


def is_rule(given: Any) -> bool:
    return isinstance(given, Rule) or (isinstance(given, type) and issubclass(given, Rule))


def checked(given: Any) -> Rule:
    """Of a rule, or of its class."""
    if not is_rule(given):
        raise InputError(f"A rule is a subclass of cvrunner.Rule, not {given!r}.")
    rule = given() if isinstance(given, type) else given
    if not NAME.fullmatch(str(getattr(rule, "name", ""))):
        raise InputError(f"{type(rule).__name__} needs a `name` of up to 50 small letters, digits and underscores.")
    return rule


def as_rule(own: Rule) -> Aggregator:
    """Each call gets a copy, so that nothing which one fold leaves on the rule can reach another."""

    def fit(fitting: Fitting) -> Parameters:
        patients, labels = _patients(fitting.out_of_fold.evidence), fitting.out_of_fold.labels.copy()
        fitted = {
            key: np.array(value, order="C") for key, value in (copy.deepcopy(own).fit(patients, labels) or {}).items()
        }
        for key, value in fitted.items():
            if value.dtype.kind not in "biuf" or not str(key).isidentifier():
                raise TaskError(
                    f"The rule {own.name} fitted '{key}', but a run stores only numbers, under plain names."
                )
        return fitted

    def apply(e: ImagePredictions, fitted: Parameters) -> np.ndarray:
        rule = copy.deepcopy(own)
        return np.array([_probabilities(rule.score(images, fitted), e, own.name) for images in _patients(e)])

    # Nothing is known of its code, so its tests are the cautious ones.
    traits = Traits(own.description, own.version, follows_temperature=True, is_users=True)
    return Aggregator(own.name, traits, apply, fit, module=type(own).__module__)


def _patients(e: ImagePredictions) -> list[Images]:
    p, logit = (each[:, 0] if e.target.is_binary else each for each in (e.p, e.logit))
    magnification = np.array(e.index.names)[e.index.magnification]
    rows = np.split(np.argsort(e.index.patient, kind="stable"), np.cumsum(e.index.sizes)[:-1])
    return [Images(p[own], logit[own], magnification[own]) for own in rows]


def _probabilities(score: Any, e: ImagePredictions, name: str) -> np.ndarray:
    p = np.asarray(score, float).ravel()
    in_range = len(p) == e.target.width and ((p >= 0) & (p <= 1)).all()
    if not in_range or abs(e.target.of_each_class(p).sum() - 1) > SUM_TOLERANCE:
        wanted = "one number from 0 to 1" if e.target.is_binary else f"{e.target.width} numbers that sum to 1"
        raise TaskError(f"The rule {name} must score a patient with {wanted}, but gave {str(score)[:80]}.")
    return p
