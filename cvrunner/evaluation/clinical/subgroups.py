"""The results within each subgroup of the patients and within each site, and how the sites differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.cohort.sheets import column_name
from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import naturally_sorted
from cvrunner.evaluation.clinical.characteristics import characteristic, count_columns
from cvrunner.evaluation.inference import ESTIMATE_COLUMNS, Estimate, mean_by_group
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions, model_rows
from cvrunner.targets.class_metrics import ECE_BINS, Auroc, Recall
from cvrunner.targets.scores import placements

# Nine right of nine still leaves Wilson's interval 0.3 wide.
MIN_GROUPS_PER_CLASS = 10
NOT_DIVIDED = "(not divided: its values could name a patient)"
SITE_SCOPES = ["site", "mean", "spread", "pooled", "gap"]


def subgroups_table(
    data: Predictions,
    columns: pd.DataFrame | None,
    names: Sequence[str],
    models: Sequence[ModelId],
) -> pd.DataFrame:
    """Scores the subgroups of each named column. Every patient is in one of them, even one whose value is missing."""
    scorer, rows = _SubgroupScorer(data, models), []
    for name in names:
        assert columns is not None, "a run stores the columns of its subgroups"
        column = characteristic(data.ids, columns, name if name in columns else column_name(name))
        subgroups = pd.Series(NOT_DIVIDED, data.ids.index) if column.is_identifying else column.subgroups()
        for subgroup in subgroups.drop_duplicates().sort_values():
            key = {"column": name, "subgroup": subgroup}
            rows += [key | row for row in scorer.rows(np.asarray(subgroups == subgroup))]
    return pd.DataFrame(rows, columns=["column", "subgroup", *scorer.columns])


def subgroup_metrics_table(data: Predictions, metrics: Sequence[str]) -> pd.DataFrame:
    """Returns these rows of metrics.csv under a fixed seed. No calibration error is among them."""
    return metrics_table(data, ECE_BINS, seed=0, metrics=metrics)


class _SubgroupScorer:
    """The scorer evaluates some models on any mask of the patients."""

    def __init__(self, data: Predictions, models: Sequence[ModelId]) -> None:
        target = data.target
        self._data = replace(data, probabilities={model: data.probabilities[model] for model in models})
        recalls = [name for name in target.headline_metrics if isinstance(target.metric(name), Recall)]
        self._metrics = target.subgroup_metrics, recalls
        self.columns = [*MODEL_COLUMNS, "patients", "groups", *count_columns(target), "too_small", *ESTIMATE_COLUMNS]
        self.columns.append("threshold")

    def rows(self, among: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yields a row of `columns` for each model and metric."""
        subgroup = self._data.subset(among)
        size, table = (
            _size(subgroup),
            pd.concat(subgroup_metrics_table(subgroup, names) for names in self._metrics if names),
        )
        for model in subgroup.probabilities:
            yield from (size | row for row in model_rows(table, model).to_dict("records"))


def _size(subgroup: Predictions) -> dict[str, Any]:
    """A subgroup is too small to judge unless it has enough groups of each of the classes that a score needs."""
    target = subgroup.target
    groups = [*target.count_by_class(subgroup.labels, subgroup.groups).nlargest(2), subgroup.group_count]
    return {
        "patients": len(subgroup.labels),
        "groups": subgroup.group_count,
        **dict(zip(count_columns(target), target.class_counts(subgroup.labels), strict=True)),
        "too_small": min(groups) < MIN_GROUPS_PER_CLASS,
    }


def sites_table(
    data: Predictions,
    images: pd.DataFrame,
    site_column: str,
    models: Sequence[ModelId],
) -> pd.DataFrame:
    """Scores each site, and sums them up. A site of one class has no AUROC, but counts towards its other metrics.

    A pooled AUROC also ranks patients of different sites against each other, often by different models. It can be far
    from every site's own, in either direction, so the mean of the sites comes first.
    """
    scorer = _SubgroupScorer(data, models)
    sites = characteristic(data.ids, images, site_column).raw.to_numpy()
    rows = [
        {"scope": "site", "site": site} | row for site in naturally_sorted(sites) for row in scorer.rows(sites == site)
    ]
    of_sites = dict(iter(pd.DataFrame(rows).groupby([*MODEL_COLUMNS, "metric"])))
    for pooled in scorer.rows(np.ones(len(sites), bool)):
        model, metric = (pooled["backbone"], pooled["method"]), pooled["metric"]
        summaries = _across_sites(of_sites[*model, metric], data.target.metric(metric).bounds)
        if isinstance(data.target.metric(metric), Auroc):
            summaries["gap"] = _pooling_gap(data, model, sites)
        rows.append({"scope": "pooled", "site": ""} | pooled)
        rows += [rows[-1] | {"scope": scope} | estimate._asdict() for scope, estimate in summaries.items()]
    rows.sort(key=lambda row: SITE_SCOPES.index(row["scope"]))
    return pd.DataFrame(rows, columns=["scope", "site", *scorer.columns])


def _across_sites(rows: pd.DataFrame, bounds: tuple[float, float]) -> dict[str, Estimate]:
    """Returns the sites' `mean`, and as `spread` their standard deviation and range."""
    known = rows.dropna(subset="estimate")
    if known.empty:
        return dict.fromkeys(("mean", "spread"), Estimate(note="no site has the patients that this needs"))
    values, lacking = known["estimate"].to_numpy(), len(rows) - len(known)
    note = f"leaves out {lacking} of {len(rows)} sites, where it is undefined" if lacking else ""
    mean = mean_by_group(values, np.arange(len(values)))
    # A few sites can agree by luck, so the interval is never narrower than their own intervals allow.
    below, above = (np.sqrt(np.nansum((known[end] - values) ** 2)) / len(values) for end in ("low", "high"))
    low, high = np.fmin(mean.low, mean.estimate - below), np.fmax(mean.high, mean.estimate + above)
    spread = Estimate(note="needs two sites")
    if len(values) > 1:
        spread = Estimate(values.std(ddof=1), values.min(), values.max(), note)
    return {"mean": Estimate(mean.estimate, max(low, bounds[0]), min(high, bounds[1]), note), "spread": spread}


def _pooling_gap(data: Predictions, model: ModelId, sites: np.ndarray) -> Estimate:
    """Returns the pooled AUROC minus the sites' mean."""
    masks = [sites == site for site in np.unique(sites)]
    of_sites = [_auroc_terms(data, model, among) for among in masks if np.ptp(data.labels[among]) > 0]
    if not of_sites:
        return Estimate(note="no site has two classes")
    return mean_by_group(_auroc_terms(data, model, data.labels >= 0) - np.mean(of_sites, axis=0), data.groups)


def _auroc_terms(data: Predictions, model: ModelId, among: np.ndarray) -> np.ndarray:
    """Returns, for every patient, the AUROC of those in the mask plus that patient's DeLong influence on it."""
    terms = []
    for dichotomy in data.target.one_vs_rest:
        truth = dichotomy.contains(data.labels[among]).astype(int)
        if truth.any():
            placed = np.mean([placements(truth, p[among]) for p in data.probability_of(dichotomy, model)], axis=0)
            auroc = placed[truth == 1].mean()
            terms.append(np.full(len(among), auroc))
            terms[-1][among] += (placed - auroc) * len(among) / np.bincount(truth)[truth]
    return np.mean(terms, axis=0)
