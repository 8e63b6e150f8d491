"""When to stop, which epoch to keep, and the learning rate.

Each is a function of the history alone, so a checkpoint holds no scheduler state.
"""

import math

import numpy as np

from cvrunner.models.fit import History
from cvrunner.models.recipe import Recipe


def kept_epoch(history: History) -> int:
    """Counted from 1: the first epoch of best validation macro-F1, or the last where nothing validates."""
    if "validation_macro_f1" not in history[0]:
        return len(history)
    return 1 + int(np.argmax([epoch["validation_macro_f1"] for epoch in history]))


def finished(history: History, recipe: Recipe) -> bool:
    return len(history) >= recipe.epochs or (
        bool(history) and len(history) - kept_epoch(history) >= recipe.stop_patience
    )


def learning_rate(history: History, recipe: Recipe) -> float:
    """The rate for the epoch after `history`."""
    if recipe.schedule == "cosine":
        return recipe.learning_rate * (1 + math.cos(math.pi * len(history) / recipe.epochs)) / 2
    if not history:
        return recipe.learning_rate
    stale = len(history) - kept_epoch(history)
    halve = stale > 0 and stale % (recipe.plateau_patience + 1) == 0
    return history[-1]["learning_rate"] / (2 if halve else 1)
