import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from cvrunner.targets.ordinal import Ordinal

GRADES = Ordinal(("none", "mild", "moderate", "severe"))


def predictions_table(patients=60, repeats=3, folds=5, group_size=2, signals=(2.0, 1.0), seed=0, decimals=2):
    """Synthetic patient probabilities of methods m0, m1, …; groups hold one label."""
    random, group = np.random.default_rng(seed), np.arange(patients) // group_size
    label, rows = (group % 3 > 0).astype(int), []
    for repeat in range(repeats):
        order = np.lexsort((random.random(group.max() + 1), np.arange(group.max() + 1) % 3 > 0))
        fold = np.argsort(order)[group] % folds
        who = {"repeat": repeat, "fold": fold, "patient": [f"p{n:05}" for n in range(patients)], "group": group}
        for index, signal in enumerate(signals):
            p = expit(random.normal(signal * (label - 0.5), 1)).round(decimals)
            rows.append(
                pd.DataFrame({**who, "label": label, "backbone": "net", "method": f"m{index}", "probability": p})
            )
    return pd.concat(rows, ignore_index=True)


def graded_table(patients=96, repeats=2, folds=3, group_size=2, signals=(1.0, 0.3), seed=0, target=GRADES):
    """The same for several classes, of unequal sizes; a group may hold several."""
    random, grades = np.random.default_rng(seed), np.arange(len(target.classes))
    table = predictions_table(patients, repeats, folds, group_size, signals, seed).drop(columns="probability")
    label = np.resize(np.r_[grades, 0, 0, 1], patients)[table["patient"].str[1:].astype(int)]
    signal = np.array(signals)[table["method"].str[1:].astype(int)]
    logits = random.normal(-signal[:, None] * np.abs(grades - label[:, None]))
    return table.assign(label=label, **target.columns("probability", softmax(logits, axis=1)))


def brier_terms(data, model):
    return data.target.metric("brier").terms(data.labels, data.values(model))
