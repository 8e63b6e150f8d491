"""What a learner is asked to fit, and what it sends back."""

from dataclasses import dataclass, field

import numpy as np

from cvrunner.core.errors import TaskError
from cvrunner.models.backbone import Backbone
from cvrunner.models.recipe import Recipe
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

History = list[dict[str, float]]  # one entry an epoch


@dataclass(frozen=True)
class Examples:
    """Rows of the cohort, with their labels and loss weights."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, patients: np.ndarray, labels: np.ndarray) -> "Examples":
        """Every patient of a class weighs the same, so do the classes, and the weights average 1."""
        labels = labels[rows]
        _, first, patient, images = np.unique(
            patients[rows], return_index=True, return_inverse=True, return_counts=True
        )
        weights = 1 / (images[patient] * np.bincount(labels[first])[labels])
        return cls(rows, labels, weights / weights.mean())


@dataclass(frozen=True)
class FitJob:
    """It holds no label of a held-out patient."""

    backbone: Backbone
    recipe: Recipe
    precision: str
    seed: int
    train: Examples
    stop: Examples | None  # None where nothing stops early
    keep_weights: bool
    target: Target = field(default_factory=Binary)
    scored: np.ndarray | None = None  # the rows that need a logit; None for all
    compile: bool = False
    images_on_gpu: bool = False
    cudnn_benchmark: bool = False
    checkpoint: bytes | None = None  # to carry on from
    pause: int = 0  # the epoch at which to send a checkpoint and the result so far; 0 for none


@dataclass(frozen=True)
class Trained:
    """A finished fit, with all that it takes to predict."""

    backbone: Backbone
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
    logits: np.ndarray  # (items, width); NaN where none is needed
    weights: bytes | None  # safetensors
    history: History = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)


def require_finite(values: np.ndarray | float, what: str) -> None:
    if not np.isfinite(values).all():
        raise TaskError(f"{what} is not finite. Lower --learning-rate, or set `precision: fp32`.")
