"""Draws forest plots of scores by method, by subgroup and by site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvrunner.evaluation.clinical.subgroups import MIN_GROUPS_PER_CLASS
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import BLUE, GREY, GUIDE, ROW, VERMILION, Drawing, label_rows, subplots
from cvrunner.report.results import Results
from cvrunner.report.wording import ESTIMATE, listed, number, with_interval

MAX_ROWS = 45  # more would not fit on a page


@dataclass(frozen=True)
class ForestRow:
    """This is one row of a forest plot. Without intervals, it is a heading."""

    label: str
    intervals: Sequence[Sequence[float]] = ()  # for each panel: estimate, low and high
    text: str = ""  # stands to the right of the first panel
    colour: str = BLUE
    marker: str = "o"
    hollow: bool = False
    italic: bool = False  # for a heading under another


def forest_plot(rows: Sequence[ForestRow], titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Returns a figure with one panel for each title, and those panels."""
    figure, (axes,) = subplots(1, len(titles), 0.9 + ROW * len(rows), gridspec_kw={"wspace": 0.07})
    for y, row in enumerate(rows):
        for panel, (estimate, low, high) in zip(axes, row.intervals, strict=False):
            panel.plot([low, high], [y, y], color=row.colour, linewidth=1, solid_capstyle="butt")
            fill = "white" if row.hollow else row.colour
            panel.plot(estimate, y, row.marker, color=row.colour, markerfacecolor=fill, markersize=4.5)
        if row.text:
            place = axes[0].get_yaxis_transform()
            axes[0].annotate(
                row.text, (1, y), (6, 0), place, "offset points", va="center", size=7, annotation_clip=False
            )
    for panel, title in zip(axes, titles, strict=True):
        panel.set(yticks=[], ylim=(len(rows) - 0.5, -0.5), xlabel=title)
        panel.spines["left"].set_visible(False)
        panel.locator_params(axis="x", nbins=4 if len(titles) == 1 else 3)
        for y in np.flatnonzero([bool(row.intervals) for row in rows])[::2]:
            panel.axhspan(y - 0.5, y + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    label_rows(axes[0], [row.label for row in rows])
    for label, row in zip(axes[0].get_yticklabels(), rows, strict=True):
        if not row.intervals:
            label.set(**{"fontstyle": "italic", "color": "#555555"} if row.italic else {"fontweight": "bold"})
    return figure, list(axes)


@with_labeller
def methods(results: Results, labeller: Labeller) -> Drawing:
    every, table = results.models, results.metrics.set_index(["backbone", "method", "metric"])
    kept = list(dict.fromkeys([*results.plotted_models, *every]))[: MAX_ROWS - 5]
    agreement = results.target.agreement_metric
    wanted = [
        results.primary_metric,
        results.discrimination,
        "balanced_accuracy" if agreement == "accuracy" else agreement,
    ]
    defined = set(results.metrics.dropna(subset="estimate")["metric"])
    metrics = [name for name in dict.fromkeys(wanted) if name in defined] or [results.proper_score]
    rows = []
    for arm in dict.fromkeys(arm for arm, _ in every):
        models = [model for model in every if model[0] == arm and model in kept]
        rows += [ForestRow(labeller.name(arm, 32))] if arm and len(models) > 1 else []
        for model in models:
            label = labeller.name(model[1]) if len(models) > 1 else labeller.full_name(model, limit=22)
            rows.append(ForestRow(label, [table.loc[(*model, metric), ESTIMATE] for metric in metrics]))
    figure, axes = forest_plot(rows, results.titles(metrics))
    for panel, metric in zip(axes, metrics, strict=True):
        panel.axvline(results.metric_row(results.primary_model, metric)["estimate"], **GUIDE)
    losses = [metric.phrase for metric in map(results.target.metric, metrics) if metric.lower_is_better]
    lower = f" Lower is better for the {listed(losses)}." if losses else ""
    part = f" This shows {len(kept)} of {len(every)} methods; metrics.csv has all." if len(kept) < len(every) else ""
    return Drawing(
        figure,
        f"Estimates with 95 % intervals; the dotted line is {results.names.model(results.primary_model)}.{lower} "
        f"Overlap says little here, because the methods share their {results.noun}s: see the paired comparisons.{part}",
    )


def _plotted_metrics(results: Results, table: pd.DataFrame) -> list[str]:
    """Returns the leading metric, and the first two headline metrics that a table of subgroups or sites holds."""
    names = dict.fromkeys([results.target.discrimination_metric, *results.target.headline_metrics])
    return [name for name in names if name in set(table["metric"])][:3]


def _hollow(results: Results) -> str:
    too_small = results.grouped(results.target.words.too_small)
    return f"A hollow grey marker has {too_small} to judge: under {MIN_GROUPS_PER_CLASS}."


def _row(label: str, scores: pd.DataFrame, metrics: list[str]) -> ForestRow:
    """Returns the row of one subgroup or site."""
    intervals = scores.set_index("metric").loc[metrics, ESTIMATE].to_numpy().tolist()
    estimate, low, high = intervals[0]
    small, text = bool(scores["too_small"].iloc[0]), with_interval(estimate, low, high, 2)
    label = f"{label} (n = {scores['patients'].iloc[0]:,})"
    return ForestRow(label, intervals, text, GREY if small else BLUE, hollow=small)


def _rows(labeller: Labeller, table: pd.DataFrame, column: str, metrics: list[str]) -> list[ForestRow]:
    return [_row(labeller.name(name, 24), scores, metrics) for name, scores in table.groupby(column, sort=False)]


def _guided_plot(results: Results, rows: list[ForestRow], metrics: list[str], guides: ForestRow) -> Figure:
    """Plots the rows with a line at each estimate of `guides`, over the whole range of a metric that ends at 1."""
    figure, axes = forest_plot(rows, results.titles(metrics))
    for panel, metric, (estimate, *_) in zip(axes, metrics, guides.intervals, strict=True):
        panel.axvline(estimate, **GUIDE)
        least, most = results.target.metric(metric).bounds
        if most == 1 and np.isfinite(least):
            left = min(0, panel.get_xlim()[0]) if least < 0 else 0
            panel.set(xlim=(left - 0.04, 1.04), xticks=[0, 0.5, 1])
    return figure


@with_labeller
def subgroups(results: Results, labeller: Labeller) -> Drawing:
    table = model_rows(results.clinical.subgroups, results.primary_model)
    metrics = _plotted_metrics(results, table)
    rows = []
    for column, of_column in table.groupby("column", sort=False):
        rows.append(ForestRow(labeller.name(column)))
        rows += _rows(labeller, of_column, "subgroup", metrics)
    overall = model_rows(results.metrics, results.primary_model)
    everyone = _row("All", overall.assign(patients=len(results.predictions.labels), too_small=False), metrics)
    everyone = replace(everyone, colour="black", marker="D")
    figure = _guided_plot(results, [everyone, *rows[:MAX_ROWS]], metrics, everyone)
    part = " Not all fit here; subgroups.csv has the rest." if len(rows) > MAX_ROWS else ""
    return Drawing(
        figure,
        f"{results.names.model(results.primary_model)} in each subgroup, with 95 % intervals. The dotted line is the "
        f"result on all {results.noun}s. {_hollow(results)} Among many subgroups, some differ by chance.{part}",
    )


@with_labeller
def sites(results: Results, labeller: Labeller) -> Drawing:
    table = model_rows(results.clinical.sites, results.primary_model)
    metrics = _plotted_metrics(results, table)
    scopes = dict(iter(table.groupby("scope")))
    sizes = scopes["site"].groupby("site", sort=False)["patients"].first()
    shown = scopes["site"][scopes["site"]["site"].isin(sizes.nlargest(MAX_ROWS).index)]
    mean = replace(_row("", scopes["mean"], metrics), label="Mean of the sites", colour=VERMILION, marker="D")
    pooled = replace(_row("All sites pooled", scopes["pooled"], metrics), colour="black", marker="D")
    rows = _rows(labeller, shown, "site", metrics)
    figure = _guided_plot(results, [*rows, ForestRow(""), mean, pooled], metrics, mean)
    lead = results.target.metric(metrics[0])
    deviation, least, most = scopes["spread"].set_index("metric").loc[lead.name, ESTIMATE]
    spread = (
        f" The sites' {lead.title} runs from {number(least, 2)} to {number(most, 2)}, with a standard deviation of "
        f"{number(deviation, 2)}."
    )
    pooling = f" The pooled {lead.title} also sets {results.noun}s of different sites against each other"
    pooling = (
        "" if lead.is_within_folds and results.sites_held_out else f"{pooling}{', so prefer the mean' * lead.ranks}."
    )
    part = f" These are the {len(rows)} largest of {len(sizes):,} sites." if len(rows) < len(sizes) else ""
    return Drawing(
        figure,
        f"{results.names.model(results.primary_model)} at each site, with 95 % intervals. The dotted line is the "
        f"mean of the sites.{'' if pd.isna(deviation) else spread}{pooling} {_hollow(results)}{part}",
    )
