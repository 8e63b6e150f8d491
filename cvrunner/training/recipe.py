"""What defines a fit, and what a fit reports."""

from dataclasses import dataclass, field

import numpy as np

# Part of every fit's name. Raise it when a change to this package alters logits, so that no stale fit is reused.
TRAINING_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """The fine-tuning settings; the config keys of the same names explain them."""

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


@dataclass(frozen=True)
class Backbone:
    """Enough to rebuild a network with no model hub. `digest` names its starting weights."""

    architecture: str
    arguments: dict
    image_size: int
    mean: list[float]
    std: list[float]
    parameters: int
    flops: int  # of one image's forward pass
    digest: str
    from_file: bool


@dataclass(frozen=True)
class Examples:
    """Rows of the image store, with their labels and loss weights."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, patients: np.ndarray, labels: np.ndarray) -> "Examples":
        """Every patient of a class weighs the same, so do the two classes, and the weights average 1."""
        labels = labels[rows]
        _, first, patient, images = np.unique(
            patients[rows], return_index=True, return_inverse=True, return_counts=True
        )
        weights = 1 / (images[patient] * np.bincount(labels[first])[labels])
        return cls(rows, labels, weights / weights.mean())


@dataclass(frozen=True)
class EpochEnd:
    epoch: int
    checkpoint: bytes | None


@dataclass(frozen=True)
class FitResult:
    logits: np.ndarray  # one for each image of the store; NaN where none is needed
    weights: bytes | None  # safetensors
    history: list[dict[str, float]] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)


class FitError(RuntimeError):
    """A fit that would fail in the same way if it were tried again."""


def require_finite(values: np.ndarray | float, what: str) -> None:
    if not np.isfinite(values).all():
        raise FitError(f"{what} is not finite. Lower --learning-rate, or set `precision: fp32`.")
