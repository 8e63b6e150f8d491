"""Draws the decisions: confusion matrices and the decision curve."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cvrunner.evaluation.clinical.curves import decision_curve_table
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    COLUMN,
    GREY,
    MAX_BANDED_CURVES,
    WIDTH,
    Drawing,
    draw_band,
    label_columns,
    label_outer_axes,
    label_rows,
    legend_below,
    line_style,
    subplots,
    wrapped_subplots,
)
from cvrunner.report.results import Results
from cvrunner.targets.scores import confusion_matrix

MAX_CLASSES_WITH_SHARES = 6
BANDS_AND_USE = (
    "A model helps where its curve lies above both acting on all and acting on none. The curve holds only where the "
    "outcome is as common as in this cohort. Bands are pointwise 95 % intervals by group."
)


@with_labeller
def confusion_matrices(results: Results, labeller: Labeller) -> Drawing:
    data, count = results.predictions, len(results.target.classes)
    shown = results.plotted_models[:MAX_BANDED_CURVES][: 3 if count <= 3 else 2 if count <= 6 else 1]
    names = [labeller.name(name, 20 if len(shown) == 1 else 14) for name in results.target.classes]
    width = COLUMN if len(shown) == 1 and count <= 3 else WIDTH
    side = min(1.5 + 0.35 * count, (width - 0.35 - 0.06 * max(map(len, names))) / len(shown) - 0.1)
    upright = 0.07 * (max(map(len, names)) + 1) * count > side
    height = side + 0.8 + (0.06 * max(map(len, names)) if upright else 0)
    figure, (axes,) = subplots(1, len(shown), height, width, sharey=True, gridspec_kw={"wspace": 0.06})
    for panel, model in zip(axes, shown, strict=True):
        decisions = data.decisions(model)[0]
        _draw_matrix(panel, confusion_matrix(data.labels, decisions, count))
        label_rows(panel, names)
        label_columns(panel, names, side)
        panel.set(title=labeller.model(model, "\n", 20), xlabel="Predicted class")
    axes[0].set_ylabel("True class")
    repeats = len(data.folds)
    first = f" These are the first of {repeats} repeats; the tables average all of them." if repeats > 1 else ""
    return Drawing(
        figure,
        f"Each {results.scored_noun} is counted once, by {results.decision_rule}.{first} Shading shows the share of "
        "each row.",
    )


def _draw_matrix(axes: Axes, counts: np.ndarray) -> None:
    shares, edges = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), np.arange(len(counts) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    has_room = len(counts) <= MAX_CLASSES_WITH_SHARES
    for (row, column), count in np.ndenumerate(counts):
        if count or has_room:
            text = f"{count:,.0f}\n{100 * shares[row, column]:.0f} %" if has_room and count else f"{count:.0f}"
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=7.5 if len(counts) <= 16 else 5)
    axes.set_box_aspect(1)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


@with_labeller
def decision_curve(results: Results, labeller: Labeller) -> Drawing | str:
    data, shown = results.predictions, results.plotted_models[:MAX_BANDED_CURVES]
    target = results.target.classification
    dichotomies = [each for each in target.decision_dichotomies if 0 < each.contains(data.labels).mean() < 1]
    if not dichotomies:
        return f"A decision curve needs {results.noun}s of two classes."
    curves = dict(iter(decision_curve_table(data, shown).groupby(["backbone", "method", "class"])))
    count = len(dichotomies)
    figure, axes = wrapped_subplots(count, 0.8 if count <= 6 else 0.95, extra=0.7, columns=2 if count == 4 else None)
    for panel, dichotomy in zip(axes, dichotomies, strict=True):
        prevalence = dichotomy.contains(data.labels).mean()
        lines = draw_net_benefit(panel, [curves[*model, dichotomy.name] for model in shown], prevalence)
        panel.locator_params(nbins=5 if count <= 6 else 2)
        name = labeller.class_name(results.target.classes[dichotomy.labels[0]], 19 if count <= 16 else 12)
        panel.set_title(f"{name} or above" if len(dichotomy.labels) > 1 else name)
    label_outer_axes(axes, "Threshold probability" if count <= 16 else "Threshold", "Net benefit")
    legend_below(figure, lines, [*(labeller.model(model) for model in shown), "act on all", "act on none"])
    return Drawing(
        figure,
        "The threshold is the probability at which one would act. Net benefit is the true positives per "
        f"{results.noun}, less the false positives weighted by the threshold's odds{results.over_repeats}. "
        + results.grouped(BANDS_AND_USE),
    )


def draw_net_benefit(axes: Axes, curves: Sequence[pd.DataFrame], prevalence: float) -> list[Line2D]:
    """Draws each model's rows of decision_curve.csv. Returns their lines, and those of acting on all and on none."""
    lines = []
    for style, curve in enumerate(curves):
        draw_band(axes, curve["threshold"], curve["low"], curve["high"], style)
        lines += axes.plot(curve["threshold"], curve["net_benefit"], zorder=3, **line_style(style))
    lines += axes.plot(curves[0]["threshold"], curves[0]["treat_all"], color=GREY, linewidth=1)
    axes.set(xlim=(0, 1), ylim=(-0.2 * prevalence, 1.25 * prevalence))
    return [*lines, axes.axhline(0, color="black", linewidth=0.7)]
