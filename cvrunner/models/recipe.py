"""The training settings of a fit, and the schedule that follows from them.

The schedule is a function of the history alone, so a checkpoint holds no scheduler state.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields

import numpy as np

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

    def for_key(self, used: Collection[str]) -> dict[str, object]:
        """Returns the values that are `used`. One at its default stays out, so a new field renames no stored fit."""
        values = {}
        for each in fields(self):
            if each.name in used and (value := getattr(self, each.name)) != each.default:
                # 15 and 15.0 must give one name.
                values[each.name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return values


def kept_epoch(history: History) -> int:
    """Returns the first epoch of best validation macro-F1, counted from 1, or the last where nothing validates."""
    if "validation_macro_f1" not in history[0]:
        return len(history)
    return 1 + int(np.argmax([epoch["validation_macro_f1"] for epoch in history]))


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
