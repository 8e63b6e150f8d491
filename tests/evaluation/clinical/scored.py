"""Small tables of synthetic held-out probabilities."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.binary import Binary
from cvrunner.targets.ordinal import Ordinal

NET = ("net", "mean")
BINARY, GRADES = Binary(), Ordinal(("mild", "moderate", "severe"))


def table_of(labels, p, groups=None, target=BINARY, fold=0, repeat=0):
    patients = [f"p{n:05}" for n in range(len(labels))]
    who = {"repeat": repeat, "fold": fold, "patient": patients, "group": patients if groups is None else groups}
    probabilities = target.columns("probability", np.reshape(p, (len(labels), -1)))
    return pd.DataFrame({**who, "label": labels, "backbone": NET[0], "method": NET[1], **probabilities})


def data_of(labels, p, groups=None, target=BINARY):
    return Predictions.of(table_of(labels, p, groups, target), target)


def drawn(patients, target=BINARY, seed=0):
    """Labels, and probabilities with some skill."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(target.classes), size=patients)
    if target == BINARY:
        return labels, expit(random.normal(1.5 * labels - 0.5, 1.3))
    return labels, softmax(random.normal(1.5 * target.encode(labels), 1), axis=1)


def ends(table, **where):
    """The estimate, low and high of the one row that matches."""
    (row,) = table[(table[list(where)] == list(where.values())).all(axis=1)].to_dict("records")
    return row["estimate"], row["low"], row["high"]
