"""Each site's result, and how the sites differ.

A pooled AUROC also ranks patients of different sites against each other, often by different models. It can be far
from every site's own, in either direction, so the mean of the sites comes first.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import naturally_sorted
from cvrunner.evaluation.clinical.characteristics import characteristic
from cvrunner.evaluation.clinical.subgroups import SubgroupScorer
from cvrunner.evaluation.inference import Estimate, mean_by_group
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.scores import placements

SCOPES = ["site", "mean", "spread", "pooled", "gap"]


def sites_table(
    data: Predictions,
    images: pd.DataFrame,
    site_column: str,
    models: Sequence[ModelId],
    thresholds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Scores each site, and sums them up. A site of one class has no AUROC, but counts towards its other metrics."""
    scorer, sites = (
        SubgroupScorer(data, models, thresholds),
        characteristic(data.ids, images, site_column).raw.to_numpy(),
    )
    rows = [
        {"scope": "site", "site": site} | row for site in naturally_sorted(sites) for row in scorer.rows(sites == site)
    ]
    of_sites = dict(iter(pd.DataFrame(rows).groupby([*MODEL_COLUMNS, "metric"])))
    for pooled in scorer.rows(np.ones(len(sites), bool)):
        model, metric = (pooled["backbone"], pooled["method"]), pooled["metric"]
        summaries = _across_sites(of_sites[*model, metric], data.target.metric(metric).bounds)
        if metric == "auroc":
            summaries["gap"] = _pooling_gap(data, model, sites)
        rows.append({"scope": "pooled", "site": ""} | pooled)
        rows += [rows[-1] | {"scope": scope} | estimate._asdict() for scope, estimate in summaries.items()]
    rows.sort(key=lambda row: SCOPES.index(row["scope"]))
    return pd.DataFrame(rows, columns=["scope", "site", *scorer.columns])


def _across_sites(rows: pd.DataFrame, bounds: tuple[float, float]) -> dict[str, Estimate]:
    """Returns the sites' `mean`, and as `spread` their standard deviation and range."""
    known = rows.dropna(subset="estimate")
    if known.empty:
        return dict.fromkeys(("mean", "spread"), Estimate(note="no site has the classes that this needs"))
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
