"""Figures of the decisions: confusion matrices and the decision curve."""

import numpy as np
from matplotlib.axes import Axes

from cvrunner.evaluation.clinical.net_benefit import decision_curve_table
from cvrunner.evaluation.clinical.questions import calls, each_decision
from cvrunner.report.figures.chosen_series import leading, over_repeats
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    GREY,
    WIDTH,
    Drawing,
    label_columns,
    label_outer_axes,
    label_rows,
    legend_below,
    panels,
    summary,
    tiles,
)
from cvrunner.report.results import Results
from cvrunner.targets.scores import confusion

MOST_CLASSES_WITH_SHARES = 6


@lettered
def confusion_matrices(results: Results, words: Lettering) -> Drawing:
    data, count = results.predictions, len(results.target.classes)
    shown = leading(results)[: 3 if count <= 3 else 2 if count <= 6 else 1]
    names = [words.name(name, 20 if len(shown) == 1 else 14) for name in results.target.classes]
    width = COLUMN if len(shown) == 1 and count <= 3 else WIDTH
    side = min(1.5 + 0.35 * count, (width - 0.35 - 0.06 * max(map(len, names))) / len(shown) - 0.1)
    upright = 0.07 * (max(map(len, names)) + 1) * count > side
    height = side + 0.8 + (0.06 * max(map(len, names)) if upright else 0)
    figure, (axes,) = panels(1, len(shown), height, width, sharey=True, gridspec_kw={"wspace": 0.06})
    for panel, series in zip(axes, shown, strict=True):
        called = calls(data, series, results.thresholds)[0]
        _draw_matrix(panel, confusion(data.labels, called, count).sum(axis=0).reshape(count, count))
        label_rows(panel, names)
        label_columns(panel, names, side)
        panel.set(title=words.model(series, "\n", 20), xlabel="Predicted class")
    axes[0].set_ylabel("True class")
    rule = "the likeliest class"
    if results.target.is_binary:
        rule = "a threshold of 0.5" if results.thresholds.empty else "the threshold of the fold that held it out"
    repeats = len(data.folds)
    first = f" These are the first of {repeats} repeats; the tables average all of them." if repeats > 1 else ""
    return Drawing(
        figure, f"Each held-out {results.noun} is counted once, by {rule}.{first} Shading shows the share of each row."
    )


def _draw_matrix(axes: Axes, counts: np.ndarray) -> None:
    shares, edges = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), np.arange(len(counts) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    roomy = len(counts) <= MOST_CLASSES_WITH_SHARES
    for (row, column), count in np.ndenumerate(counts):
        if count or roomy:
            text = f"{count:,.0f}\n{100 * shares[row, column]:.0f} %" if roomy and count else f"{count:.0f}"
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=7.5 if len(counts) <= 16 else 5)
    axes.set_box_aspect(1)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


@lettered
def decision_curve(results: Results, words: Lettering) -> Drawing | str:
    data, shown = results.predictions, leading(results)
    questions = [own for own in each_decision(results.target) if 0 < own.answers(data.labels).mean() < 1]
    if not questions:
        return f"A decision curve needs {results.noun}s of two classes."
    curves = dict(iter(decision_curve_table(data, shown).groupby(["backbone", "method", "class"])))
    figure, axes = tiles(
        len(questions), 0.8 if len(questions) <= 6 else 0.95, extra=0.7, columns=2 if len(questions) == 4 else None
    )
    for panel, question in zip(axes, questions, strict=True):
        lines = []
        for style, series in enumerate(shown):
            own = curves[*series, question.name]
            panel.fill_between(
                own["threshold"],
                own["low"],
                own["high"],
                color=COLOURS[style],
                alpha=0.1 if style else 0.18,
                linewidth=0,
            )
            lines += panel.plot(own["threshold"], own["net_benefit"], zorder=3, **summary(style))
        lines += panel.plot(own["threshold"], own["treat_all"], color=GREY, linewidth=1)
        lines.append(panel.axhline(0, color="black", linewidth=0.7))
        most = question.answers(data.labels).mean()
        panel.set(xlim=(0, 1), ylim=(-0.2 * most, 1.25 * most))
        panel.locator_params(nbins=5 if len(questions) <= 6 else 2)
        name = words.label(results.target.classes[question.labels[0]], 19 if len(questions) <= 16 else 12)
        panel.set_title(f"{name} or above" if len(question.labels) > 1 else name)
    label_outer_axes(axes, "Threshold probability" if len(questions) <= 16 else "Threshold", "Net benefit")
    legend_below(figure, lines, [*(words.model(series) for series in shown), "act on all", "act on none"])
    return Drawing(
        figure,
        "The threshold is the probability at which one would act. Net benefit is the true positives per "
        f"{results.noun}, less the false positives weighted by the threshold's odds{over_repeats(results)}. A model "
        "helps where its curve lies above both acting on all and acting on none. The curve holds only where the "
        "classes are as common as in this cohort. Bands are pointwise 95 % intervals by group.",
    )
