"""Synthetic cohorts with a time to an event and a measurement."""

import numpy as np
import pandas as pd

from cvrunner.evaluation.predictions import Predictions
from tests.bags import as_npy

SURVIVAL = {"outcome": "survival", "time_column": "days", "event_column": "dead", "horizon": 900}
CONTINUOUS = {"outcome": "continuous", "label_column": "size"}
OUTCOMES = {"survival": SURVIVAL, "continuous": CONTINUOUS}
SMALL = {"executor": "inline", "folds": 3, "repeats": 1, "inner_folds": 2, "quiet": True}
SMALL |= {"report": False, "figures": False, "refits": False}
MODEL = "arm", "mean"


def follow_up(random, log_hazards, step=0):
    """Returns times and events. With a `step`, the times are multiples of it, and so tied."""
    event, censoring = random.exponential(1200 / np.exp(log_hazards)), random.uniform(0, 3000, len(log_hazards))
    times = np.minimum(event, censoring)
    return np.ceil(times / step) * step if step else times, event <= censoring


def signed(times, events):
    return np.where(events, times, -times)


def outcome_table(patients=60, seed=0):
    """Both outcomes follow `marker`."""
    random = np.random.default_rng(seed)
    marker = random.normal(size=patients)
    days, dead = follow_up(random, 1.2 * marker, step=1)
    return pd.DataFrame(
        {
            "patient": [f"p{number:03}" for number in range(patients)],
            "days": days.astype(int),
            "dead": dead.astype(int),
            "size": (170 + 40 * marker + random.normal(0, 20, patients)).round(2),
            "marker": marker.round(4),
            "age": random.integers(40, 85, patients),
            "sex": random.choice(["F", "M"], patients),
            "site": np.array(["north", "south", "west"])[np.arange(patients) % 3],
        }
    )


def with_bags(table, root, each=1):
    """Writes bags whose first two features show the marker. Returns the config keys that read them."""
    random, rows = np.random.default_rng(0), table.loc[table.index.repeat(each)].reset_index(drop=True)
    rows["image"] = [f"slide{number}" for number in rows.index]
    for name, marker in zip(rows["image"], rows["marker"], strict=True):
        as_npy(root / "bags", name, (random.normal(size=(6, 8)) + marker * (np.arange(8) < 2)).astype(np.float32))
    rows.to_csv(root / "slides.csv", index=False)
    return {"data": root / "slides.csv", "features": root / "bags"}


def predictions(target, labels, values, folds=None, groups=None, **columns):
    """Returns one model's predictions of one repeat, as the report reads them."""
    names = [f"p{number:05}" for number in range(len(labels))]
    table = pd.DataFrame({"repeat": 0, "fold": 0 if folds is None else folds, "patient": names, "label": labels})
    table = table.assign(group=names if groups is None else groups, backbone=MODEL[0], method=MODEL[1], **columns)
    table = table.assign(**target.columns("probability", np.asarray(values)[:, None]))
    return Predictions.of(target.with_decisions(table, [table["method"]]), target)
