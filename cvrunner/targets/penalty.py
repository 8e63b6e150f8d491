"""Chooses the L2 penalty of a linear model, by cross-validation within the rows that it is trained on."""

from typing import Final, Literal

import numpy as np

from cvrunner.targets.batched_linear import BatchedSolver
from cvrunner.targets.interface import Target

Penalty = float | Literal["auto"]  # the loss of all rows gains this times half the sum of squared slopes
AUTO: Final = "auto"
FOLDS = 5
# The penalties are powers of √10, from the number of values in the design matrix down to this one.
LEAST_PENALTY = 0.01
# Weaker penalties are slower to fit, so none is tried once the held-out loss is this far above its best.
CLEARLY_WORSE = 5


def inverse(penalty: float) -> float:
    """Returns the C of a penalty, as scikit-learn has it."""
    return 1 / penalty if penalty else np.inf


def describe_regression(regression: str, penalty: Penalty) -> str:
    """Returns the subject of a sentence, as in `An unpenalised Cox regression`."""
    if penalty == AUTO:
        return f"An L2 {regression}, with a penalty chosen by {FOLDS}-fold cross-validation in each training set,"
    return f"An L2 {regression} (C = {inverse(penalty):g})" if penalty else f"An unpenalised {regression}"


def choose_penalty(
    target: Target, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> float:
    """Returns the penalty with the least held-out loss for these standardised values. No fold cuts a group."""
    folds = _folds(target.strata(labels), groups)
    training = weights * (folds != np.arange(folds.max() + 1)[:, None])
    columns = BatchedSolver(values.astype(np.float32)).columns
    powers = np.arange(np.ceil(2 * np.log10(values.size)), 2 * np.log10(LEAST_PENALTY) - 1, -1) / 2
    losses: dict[float, float] = {}
    for penalty in 10**powers if len(training) > 1 else ():
        logits = target.fit_linear(columns, labels, training, 1 / penalty).logits(columns)
        # Cox's loss is taken of all held-out logits together: a fold has too few events, and fitted logits would
        # swamp its risk sets.
        held_out = logits[folds, np.arange(len(labels))]
        losses[float(penalty)] = target.total_loss(held_out[None], labels, weights[None]).item()
        if losses[penalty] > min(losses.values()) + CLEARLY_WORSE:
            break
    return min(losses, key=losses.__getitem__, default=float(10 ** powers[0]))


def _folds(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Deals the groups out in turn, stratum by stratum, so that the folds need no seed."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(strata[first], kind="stable")) % FOLDS)[group]
