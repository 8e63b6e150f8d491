"""The learning curve: the same held-out patients, scored after training on shares of the training groups."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.estimate import ESTIMATE_COLUMNS
from cvrunner.evaluation.clinical.parts import METRICS, main_metrics
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.targets.interface import Target

SERIES = ["backbone", "method"]
GAPS = {"difference": "difference", "low": "difference_low", "high": "difference_high"}
COLUMNS = [*SERIES, "share", "training_groups", *ESTIMATE_COLUMNS[:-1], *GAPS.values(), "note"]


def learning_curve_table(curve: pd.DataFrame, target: Target, primary_metric: str = "brier") -> pd.DataFrame:
    """`difference` is a share's score minus that of the largest share, paired by patient."""
    if curve.empty:
        return pd.DataFrame(columns=COLUMNS)
    metrics = list(dict.fromkeys([*METRICS[target.kind], primary_metric]))
    tables = [
        _of_one_series(own, target, metrics).assign(backbone=backbone, method=method)
        for (backbone, method), own in curve.groupby(SERIES, sort=False)
    ]
    return pd.concat(tables, ignore_index=True)[COLUMNS]


def _of_one_series(rows: pd.DataFrame, target: Target, metrics: Sequence[str]) -> pd.DataFrame:
    sizes = rows.drop_duplicates(["share", "repeat", "fold"]).groupby("share")["training_groups"].mean().reset_index()
    sizes["backbone"] = sizes["share"].astype(str)  # each share is fitted anew, so it is compared as an arm is
    data = Predictions.of(rows.assign(backbone=rows["share"].astype(str), method=""), target)
    *smaller, largest = shares = [(name, "") for name in sizes["backbone"]]
    data = replace(data, probabilities={share: data.probabilities[share] for share in shares})
    paired = [metric for metric in metrics if metric in target.paired_metrics]
    gaps = comparisons_table(data, [(share, largest) for share in smaller], metrics=paired)
    gaps = gaps[["backbone", "metric", *GAPS]].rename(columns=GAPS).astype(dict.fromkeys(GAPS.values(), float))
    return sizes.merge(main_metrics(data, metrics)).merge(gaps, "left", on=["backbone", "metric"])
