"""What a learner is asked to fit, and what it sends back."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cvrunner.core.errors import TaskError
from cvrunner.models.recipe import History, Recipe
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import balanced_weights


@dataclass(frozen=True)
class LabelledRows:
    """These are rows of the cohort, with their labels and loss weights."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, patients: np.ndarray, labels: np.ndarray) -> Self:
        """Weights the rows so that the classes count equally, as do the patients of a class. The weights average 1."""
        return cls(rows, labels[rows], balanced_weights(patients[rows], labels[rows])[0])


@dataclass(frozen=True)
class FitJob:
    """A job is all that a node needs for one fit, apart from the data. It holds no label of a held-out patient."""

    recipe: Recipe
    settings: Any  # the learner's own `Settings`
    precision: str
    seed: int
    train: LabelledRows
    validation: LabelledRows | None = None  # only where training stops early
    keep_weights: bool = False
    target: Target = field(default_factory=Binary)
    scored: np.ndarray | None = None  # the rows that need a logit; None for all
    compile: bool = False
    images_on_gpu: bool = False
    cudnn_benchmark: bool = False
    checkpoint: bytes | None = None  # to carry on from
    pause_epoch: int = 0  # at which to send a checkpoint and the result so far; 0 for none

    @classmethod
    def without_rows(cls, recipe: Recipe, settings: Any, precision: str, **options: Any) -> Self:
        """Returns a job for profiling, which brings rows of its own."""
        nothing = np.empty(0, int)
        return cls(recipe, settings, precision, 0, LabelledRows(nothing, nothing, nothing), **options)

    def fitted(self, weights: bytes) -> "FittedModel":
        return FittedModel(self.settings, self.precision, self.target, weights)


@dataclass(frozen=True)
class FittedModel:
    """A finished fit is all that its learner needs to predict."""

    settings: Any
    precision: str
    target: Target
    weights: bytes


@dataclass(frozen=True)
class EpochEnd:
    epoch: int
    checkpoint: bytes | None
    history: History = field(default_factory=list)  # up to this epoch


@dataclass(frozen=True)
class FitResult:
    logits: np.ndarray  # (rows, width); NaN where none is needed
    weights: bytes | None  # safetensors
    history: History = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)


def require_finite(values: np.ndarray | float, what: str) -> None:
    if not np.isfinite(values).all():
        raise TaskError(f"{what} is not finite. Lower --learning-rate, or set `precision: fp32`.")
