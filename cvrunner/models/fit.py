"""What a learner is asked to fit, the schedule that follows from its recipe, and what it sends back.

The schedule is a function of the history alone, so a checkpoint holds no scheduler state.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from cvrunner.core.errors import TaskError
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import balanced_weights
from cvrunner.targets.penalty import Penalty

History = list[dict[str, float]]  # one entry an epoch


@dataclass(frozen=True)
class Recipe:
    """The config keys of the same names explain these. A new field needs a default that changes no result."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: str
    plateau_patience: int
    stop_patience: int
    min_crop_area: float
    flip_probability: float
    rotation_degrees: float
    colour_jitter: float
    probe_c: float = 0.01
    max_bag_size: int = 512
    horizontal_flip: float | None = None
    vertical_flip: float | None = None
    penalty: Penalty | None = None
    optimiser: str = "adam"
    last_blocks: int | None = None
    stain_jitter: float = 0
    gradient_accumulation: int = 1  # the parts of a batch on all ranks together, since they decide its statistics

    @property
    def flips(self) -> tuple[float, float]:
        return flip_probabilities(self.flip_probability, self.horizontal_flip, self.vertical_flip)

    def for_key(self, used: Collection[str]) -> dict[str, object]:
        """Returns the values that are `used`. One at its default stays out, so a new field renames no stored fit."""
        # The same two probabilities get one name, whichever keys gave them.
        horizontal, vertical = self.flips
        apart = None if vertical == horizontal else vertical
        recipe, values = replace(self, flip_probability=horizontal, horizontal_flip=None, vertical_flip=apart), {}
        for each in fields(self):
            if each.name in used and (value := getattr(recipe, each.name)) != each.default:
                # 15 and 15.0 must give one name.
                values[each.name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return values


def flip_probabilities(both: float, horizontal: float | None, vertical: float | None) -> tuple[float, float]:
    """Returns the probabilities of a horizontal and of a vertical flip. One that is not set is that of `both`."""
    return both if horizontal is None else horizontal, both if vertical is None else vertical


def kept_epoch(history: History) -> int:
    """Returns the first epoch of best validation macro-F1, or without classes of least validation loss.

    Epochs count from 1. Where nothing validates, it is the last.
    """
    if "validation_loss" not in history[0] and "validation_macro_f1" not in history[0]:
        return len(history)
    scores = [
        each["validation_macro_f1"] if "validation_macro_f1" in each else -each["validation_loss"] for each in history
    ]
    return 1 + int(np.argmax(scores))


def is_finished(history: History, recipe: Recipe) -> bool:
    return len(history) >= recipe.epochs or (
        bool(history) and len(history) - kept_epoch(history) >= recipe.stop_patience
    )


def learning_rate(history: History, recipe: Recipe) -> float:
    """Returns the rate for the epoch after `history`."""
    if recipe.schedule == "cosine":
        return recipe.learning_rate * (1 + math.cos(math.pi * len(history) / recipe.epochs)) / 2
    if not history:
        return recipe.learning_rate
    stale = len(history) - kept_epoch(history)
    halve = stale > 0 and stale % (recipe.plateau_patience + 1) == 0
    return history[-1]["learning_rate"] / (2 if halve else 1)


@dataclass(frozen=True)
class LabelledRows:
    """These are rows of the cohort, with their labels and loss weights."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    patients: np.ndarray

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        units: np.ndarray,
        labels: np.ndarray,
        target: Target = Binary(),  # noqa: B008
        patients: np.ndarray | None = None,
    ) -> Self:
        """Weights the rows so that any classes count equally, as do the units of a class. The weights average 1."""
        weights = balanced_weights(units[rows], target.loss_strata(labels[rows]))[0]
        return cls(rows, labels[rows], weights, (units if patients is None else patients)[rows])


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
    activation_checkpointing: bool = False
    ranks: int = 1  # the processes that share each batch
    rank: int = 0  # which the training loop fills in
    checkpoint: bytes | None = None  # to carry on from
    pause_epoch: int = 0  # at which to send a checkpoint and the result so far; 0 for none

    @classmethod
    def without_rows(cls, recipe: Recipe, settings: Any, precision: str, **options: Any) -> Self:
        """Returns a job for profiling, which brings rows of its own."""
        nothing = np.empty(0, int)
        return cls(recipe, settings, precision, 0, LabelledRows(nothing, nothing, nothing, nothing), **options)

    def fitted(self, weights: bytes) -> "FittedModel":
        return FittedModel(self.settings, self.precision, self.target, weights)


@dataclass(frozen=True)
class FittedModel:
    """A finished fit is all that its learner needs to predict."""

    settings: Any
    precision: str
    target: Target
    weights: bytes
    # A joint network has so many outputs in all, and this target's begin at the first.
    outputs: int = 0
    first_output: int = 0

    def own(self, logits: np.ndarray) -> np.ndarray:
        """Returns the target's part of the network's (..., outputs) logits."""
        return logits[..., self.first_output : self.first_output + self.target.width]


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
