"""Draws a time to an event: the risk groups' Kaplan-Meier curves, and calibration and net benefit at the horizon."""

from typing import cast

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvrunner.evaluation.clinical.time_to_event import calibration_at_horizon, survival_curve
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.figures.curves import draw_calibration
from cvrunner.report.figures.decisions import BANDS_AND_USE, draw_net_benefit
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    GUIDE,
    MAX_BANDED_CURVES,
    Drawing,
    label_rows,
    legend_below,
    line_style,
    subplots,
    unit_square,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import capitalised, number, p_equals
from cvrunner.targets.survival import RISK_GROUPS, Survival

# These are the places in the palette of the groups at low, intermediate and high risk.
GROUP_STYLES = (0, 2, 1)
# The curves end where fewer than this share of the patients are left, but not before the horizon.
LEAST_AT_RISK = 0.05
EVENTS_PER_BIN = 15


def _horizon(results: Results) -> str:
    return cast(Survival, results.target).at_horizon


@with_labeller
def kaplan_meier(results: Results, labeller: Labeller) -> Drawing:
    data, model, target = results.predictions, results.primary_model, cast(Survival, results.target)
    times, risk_group = np.abs(data.labels), data.decisions(model)[0]
    end = 1.02 * max(np.quantile(times, 1 - LEAST_AT_RISK), min(target.horizon, times.max())) or 1
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end) if 0 <= tick <= end]
    figure, ((axes,), (table,)) = subplots(2, 1, 3.7, COLUMN, sharex=True, height_ratios=[5, 1])
    present = np.unique(risk_group)
    for row, number_of_group in enumerate(present):
        among, style = risk_group == number_of_group, GROUP_STYLES[number_of_group]
        curve = survival_curve(data.labels[among], data.groups[among])
        axes.step(
            curve["time"], curve["survival"], where="post", label=RISK_GROUPS[number_of_group], **line_style(style)
        )
        band = {"step": "post", "color": COLOURS[style], "alpha": 0.13, "linewidth": 0}
        axes.fill_between(curve["time"], curve["low"], curve["high"], **band)
        for tick in ticks:
            table.text(tick, row, f"{np.sum(times[among] >= tick):,}", ha="center", va="center", size=7)
    axes.axvline(target.horizon, **GUIDE)
    p = model_rows(results.clinical.risk_groups, model)["p_trend"].iloc[0]
    axes.legend(title="Predicted risk", loc="best")
    axes.set_title("" if np.isnan(p) else f"Test for trend: {p_equals(p)}", loc="right", fontsize=7.5)
    axes.set(xlim=(-0.06 * end, end), ylim=(0, 1.02), xticks=ticks, ylabel="Free of the event")
    axes.set_xlabel(capitalised(target.time_unit or "time"))
    axes.tick_params(labelbottom=True)
    label_rows(table, [RISK_GROUPS[each] for each in present])
    table.set_title("Number at risk", loc="left", fontsize=7.5, pad=2)
    table.spines[:].set_visible(False)
    table.tick_params(bottom=False, labelbottom=False)
    first = f", in the first of {len(data.folds)} repeats" if len(data.folds) > 1 else ""
    cuts = f" of each fold's training {results.noun}s" if results.run else ""
    folds = " It is stratified by fold, and allows for the folds' shared training data." if data.fold_count > 1 else ""
    return Drawing(
        figure,
        f"Kaplan-Meier curves of the {results.scored_noun}s{first}, by their risk from {results.names.model(model)}. "
        f"The groups are cut at the tertiles{cuts}, and never chosen by their outcomes. Bands are pointwise 95 % "
        f"intervals, and the dotted line is the horizon. The p-value is of a log-rank test for trend.{folds}",
    )


@with_labeller
def calibration(results: Results, labeller: Labeller) -> Drawing | str:
    data, shown = results.predictions, results.plotted_models[:MAX_BANDED_CURVES]
    if reason := results.target.metric("brier").why_undefined(data.labels, data.values(shown[0])):
        return f"There is no calibration curve, because {reason}."
    bins = int(np.clip(np.count_nonzero(results.target.encode(data.labels)) // EVENTS_PER_BIN, 3, 10))
    curves = [calibration_at_horizon(data, model, bins) for model in shown]
    figure, ((axes,),) = subplots(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = [draw_calibration(axes, points, style) for style, points in enumerate(curves)]
    highest = pd.concat(curves)[["stated", "high"]].max(axis=None)
    unit_square(axes, 6, next((end for end in (0.1, 0.2, 0.5) if highest <= end), 1))
    axes.set(xlabel=f"Predicted {_horizon(results)}", ylabel="Observed risk (Kaplan-Meier)")
    names = []
    for model in shown:
        slope, ratio = (
            results.metric_row(model, name)["estimate"] for name in ("calibration_slope", "observed_over_expected")
        )
        names.append(
            f"{labeller.model(model, limit=24)}\nslope {number(slope, 2)}, observed / expected {number(ratio, 2)}"
        )
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(
        figure,
        f"{results.scored_noun.capitalize()}s{results.over_repeats}, sorted by their risk into up to {bins} bins of "
        "equal size. A bin whose follow-up ends before the horizon is left out. Bars are 95 % intervals. On the "
        "dotted line, a risk means what it says.",
    )


@with_labeller
def decision_curve(results: Results, labeller: Labeller) -> Drawing | str:
    if (table := results.clinical.decision_curve).empty:
        return "A decision curve needs events by the horizon, and follow-up to it."
    shown = results.plotted_models[:MAX_BANDED_CURVES]
    figure, ((axes,),) = subplots(1, 1, 3.2, COLUMN)
    risk = results.target.encode(results.predictions.labels).mean()
    lines = draw_net_benefit(axes, [model_rows(table, model) for model in shown], risk)
    axes.set(xlabel=f"Threshold {_horizon(results)}", ylabel="Net benefit")
    legend_below(figure, lines, [*(labeller.model(model) for model in shown), "act on all", "act on none"])
    return Drawing(
        figure,
        "The threshold is the risk at which one would act. Net benefit is the events by the horizon that are caught, "
        f"per {results.noun}, less the false alarms weighted by the threshold's odds{results.over_repeats}. Both are "
        f"Kaplan-Meier estimates. {results.grouped(BANDS_AND_USE)}",
    )
