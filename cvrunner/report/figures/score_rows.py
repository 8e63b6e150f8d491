"""Forest plots of scores: by method, by subgroup and by site."""

from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from cvrunner.evaluation.clinical.parts import FEW_OF_A_CLASS
from cvrunner.evaluation.paired import LOWER_IS_BETTER
from cvrunner.report.figures.chosen_series import main_series
from cvrunner.report.figures.interval_rows import MOST_ROWS, Row, forest_plot
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import GREY, GUIDE, VERMILION, Drawing
from cvrunner.report.names import METRIC_NAMES, metric_name
from cvrunner.report.results import Results
from cvrunner.report.wording import metric_of, number, with_interval

ENDS = ["estimate", "low", "high"]
OF_PARTS = {
    "binary": ["auroc", "sensitivity", "specificity"],
    "multiclass": ["auroc", "accuracy"],
    "ordinal": ["auroc", "quadratic_kappa"],
}
TOO_SMALL = f"A hollow grey marker is too small to judge: it lacks two classes of {FEW_OF_A_CLASS} groups each."


@lettered
def methods(results: Results, words: Lettering) -> Drawing:
    every, table = list(results.predictions.probabilities), results.metrics.set_index(["backbone", "method", "metric"])
    kept = list(dict.fromkeys([*main_series(results), *every]))[: MOST_ROWS - 5]
    last = "quadratic_kappa" if results.target.kind == "ordinal" else "balanced_accuracy"
    defined = set(results.metrics.dropna(subset="estimate")["metric"])
    metrics = [name for name in dict.fromkeys([results.primary_metric, "auroc", last]) if name in defined] or ["brier"]
    rows = []
    for arm in dict.fromkeys(arm for arm, _ in every):
        own = [series for series in every if series[0] == arm and series in kept]
        rows += [Row(words.name(arm, 32))] if arm and len(own) > 1 else []
        for series in own:
            label = words.name(series[1]) if len(own) > 1 else words.series(series, most=22)
            rows.append(Row(label, [table.loc[(*series, metric), ENDS] for metric in metrics]))
    figure, axes = forest_plot(rows, [METRIC_NAMES[metric] for metric in metrics])
    for panel, metric in zip(axes, metrics, strict=True):
        panel.axvline(metric_of(results, results.reference, metric)["estimate"], **GUIDE)
    lower = f" Lower is better for the {metric_name(metrics[0])}." if metrics[0] in LOWER_IS_BETTER else ""
    part = f" This shows {len(kept)} of {len(every)} methods; metrics.csv has all." if len(kept) < len(every) else ""
    return Drawing(
        figure,
        f"Estimates with 95 % intervals; the dotted line is the reference.{lower} Overlap says little here, because "
        f"the methods share their {results.noun}s: see the paired comparisons.{part}",
    )


def _of_reference(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    return table[(table["backbone"] == results.reference[0]) & (table["method"] == results.reference[1])]


def _row(label: str, scores: pd.DataFrame, metrics: list[str]) -> Row:
    """Of one subgroup or site."""
    intervals = scores.set_index("metric").loc[metrics, ENDS].to_numpy().tolist()
    estimate, low, high = intervals[0]
    small, text = bool(scores["too_small"].iloc[0]), with_interval(estimate, low, high, 2)
    row = Row(f"{label} (n = {scores['patients'].iloc[0]:,})", intervals, "one class" if pd.isna(estimate) else text)
    return replace(row, colour=GREY, hollow=True) if small else row


def _frame(axes: list[Axes], metrics: list[str], guides: Row) -> None:
    for panel, metric, (estimate, *_) in zip(axes, metrics, guides.intervals, strict=True):
        panel.axvline(estimate, **GUIDE)
        least = min(0, panel.get_xlim()[0]) if metric == "quadratic_kappa" else 0
        panel.set(xlim=(least - 0.04, 1.04), xticks=[0, 0.5, 1])


@lettered
def subgroups(results: Results, words: Lettering) -> Drawing:
    table, metrics = _of_reference(results, results.clinical.subgroups), OF_PARTS[results.target.kind]
    rows = []
    for column, of_column in table.groupby("column", sort=False):
        rows.append(Row(words.name(column)))
        rows += [_row(words.name(name, 24), own, metrics) for name, own in of_column.groupby("subgroup", sort=False)]
    points = _of_reference(results, results.clinical.operating_points)
    overall = pd.concat([points, _of_reference(results, results.metrics)]).drop_duplicates("metric")
    everyone = _row("All", overall.assign(patients=len(results.predictions.labels), too_small=False), metrics)
    everyone = replace(everyone, colour="black", marker="D")
    figure, axes = forest_plot([everyone, *rows[:MOST_ROWS]], [METRIC_NAMES[metric] for metric in metrics])
    _frame(axes, metrics, everyone)
    part = " Not all fit here; subgroups.csv has the rest." if len(rows) > MOST_ROWS else ""
    return Drawing(
        figure,
        f"{results.names.model(results.reference)} in each subgroup, with 95 % intervals. The dotted line is the "
        f"result on all {results.noun}s. {TOO_SMALL} Among many subgroups, some differ by chance.{part}",
    )


@lettered
def sites(results: Results, words: Lettering) -> Drawing:
    table, metrics = _of_reference(results, results.clinical.sites), OF_PARTS[results.target.kind]
    scopes = dict(iter(table.groupby("scope")))
    sizes = scopes["site"].groupby("site", sort=False)["patients"].first()
    shown = scopes["site"][scopes["site"]["site"].isin(sizes.nlargest(MOST_ROWS).index)]
    mean = replace(_row("", scopes["mean"], metrics), label="Mean of the sites", colour=VERMILION, marker="D")
    pooled = replace(_row("All sites pooled", scopes["pooled"], metrics), colour="black", marker="D")
    rows = [_row(words.name(name, 24), own, metrics) for name, own in shown.groupby("site", sort=False)]
    figure, axes = forest_plot([*rows, Row(""), mean, pooled], [METRIC_NAMES[metric] for metric in metrics])
    _frame(axes, metrics, mean)
    deviation, least, most = scopes["spread"].set_index("metric").loc["auroc", ENDS]
    spread = (
        f" The sites' AUROCs run from {number(least, 2)} to {number(most, 2)}, with a standard deviation of "
        f"{number(deviation, 2)}."
    )
    part = f" These are the {len(rows)} largest of {len(sizes):,} sites." if len(rows) < len(sizes) else ""
    return Drawing(
        figure,
        f"{results.names.model(results.reference)} at each site, with 95 % intervals. The dotted line is the mean of "
        f"the sites.{'' if pd.isna(deviation) else spread} The pooled AUROC also ranks {results.noun}s of different "
        f"sites against each other, so prefer the mean. {TOO_SMALL}{part}",
    )
