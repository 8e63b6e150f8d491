"""Each site's result, and how the sites differ.

A pooled AUROC also ranks patients of different sites against each other, often by different models. It can be far
from every site's own, in either direction, so the mean of the sites comes first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.characteristics import characteristic
from cvrunner.evaluation.clinical.estimate import Estimate, mean_by_group
from cvrunner.evaluation.clinical.parts import Parts, part_columns
from cvrunner.evaluation.clinical.questions import each_class
from cvrunner.targets.scores import placements

SCOPES = ["site", "mean", "spread", "pooled", "gap"]


def sites_table(
    data: Predictions,
    images: pd.DataFrame,
    site_column: str,
    series: Sequence[ModelId],
    thresholds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A site with one class has no AUROC, and counts towards every measure that it does have."""
    parts, sites = Parts(data, series, thresholds), characteristic(data.ids, images, site_column).given.to_numpy()
    rows = [
        {"scope": "site", "site": site} | row for site in naturally_sorted(sites) for row in parts.scores(sites == site)
    ]
    of_sites = dict(iter(pd.DataFrame(rows).groupby(["backbone", "method", "metric"])))
    for pooled in parts.scores(np.ones(len(sites), bool)):
        own, metric = (pooled["backbone"], pooled["method"]), pooled["metric"]
        summaries = dict(_across_sites(of_sites[*own, metric], least=-1 if metric == "quadratic_kappa" else 0))
        if metric == "auroc":
            summaries["gap"] = _gap(data, own, sites)
        rows.append({"scope": "pooled", "site": ""} | pooled)
        rows += [rows[-1] | {"scope": scope} | measure._asdict() for scope, measure in summaries.items()]
    rows.sort(key=lambda row: SCOPES.index(row["scope"]))
    return pd.DataFrame(rows, columns=["scope", "site", *part_columns(data.target)])


def _across_sites(rows: pd.DataFrame, least: float) -> Iterator[tuple[str, Estimate]]:
    known = rows.dropna(subset="estimate")
    if known.empty:
        yield from ((scope, Estimate(note="no site has the classes that this needs")) for scope in ("mean", "spread"))
        return
    values, lacking = known["estimate"].to_numpy(), len(rows) - len(known)
    note = f"leaves out {lacking} of {len(rows)} sites, where it is undefined" if lacking else ""
    mean = mean_by_group(values, np.arange(len(values)))
    # A few sites can agree by luck, so the interval is never narrower than their own intervals allow.
    below, above = (np.sqrt(np.nansum((known[end] - values) ** 2)) / len(values) for end in ("low", "high"))
    low, high = np.fmin(mean.low, mean.estimate - below), np.fmax(mean.high, mean.estimate + above)
    yield "mean", Estimate(mean.estimate, max(low, least), min(high, 1), note)
    if len(values) > 1:
        yield "spread", Estimate(values.std(ddof=1), values.min(), values.max(), note)
    else:
        yield "spread", Estimate(note="needs two sites")


def _gap(data: Predictions, series: ModelId, sites: np.ndarray) -> Estimate:
    """The pooled AUROC minus the sites' mean."""
    masks = [sites == site for site in np.unique(sites)]
    own = [_auroc_terms(data, series, among) for among in masks if np.ptp(data.labels[among]) > 0]
    if not own:
        return Estimate(note="no site has two classes")
    return mean_by_group(_auroc_terms(data, series, data.labels >= 0) - np.mean(own, axis=0), data.groups)


def _auroc_terms(data: Predictions, series: ModelId, among: np.ndarray) -> np.ndarray:
    """For every patient, the AUROC of those in the mask plus that patient's influence on it, as in DeLong's method."""
    terms = []
    for question in each_class(data.target):
        truth = question.answers(data.labels[among]).astype(int)
        if truth.any():
            placed = np.mean([placements(truth, p[among]) for p in question.probabilities(data, series)], axis=0)
            auroc = placed[truth == 1].mean()
            terms.append(np.full(len(among), auroc))
            terms[-1][among] += (placed - auroc) * len(among) / np.bincount(truth)[truth]
    return np.mean(terms, axis=0)
