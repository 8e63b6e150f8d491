"""Draws calibration curves, which set how often the outcome occurred against its predicted probability."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.curves import bins_of_equal_size, calibration_points
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    MARKERS,
    MAX_BANDED_CURVES,
    Drawing,
    label_outer_axes,
    legend_below,
    line_style,
    subplots,
    unit_square,
    wrapped_subplots,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import model_rows, number
from cvrunner.targets.metrics import Dichotomy
from cvrunner.targets.scores import bin_of

GROUPS_PER_BIN = 15
BARS = "Bars are 95 % intervals by group. On the dotted line, a probability means what it says."
X_LABEL, Y_LABEL = "Predicted probability", "Observed share"


def _draw(axes: Axes, points: pd.DataFrame, style: int) -> Line2D:
    """Draws one curve, on which a marker's area shows the share of its bin. Returns a handle for the legend."""
    colour, sizes = COLOURS[style], 5 + 50 * points["share"]
    axes.vlines(points["stated"], points["low"], points["high"], colour, linewidth=0.8, alpha=0.45)
    axes.plot(points["stated"], points["observed"], **line_style(style))
    axes.scatter(points["stated"], points["observed"], sizes, colour, marker=MARKERS[style], clip_on=False, zorder=3)
    return Line2D([], [], marker=MARKERS[style], markersize=4, **line_style(style))


def _ece_points(results: Results, repeats: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Returns the points that the calibration error sums over, from (repeats, rows, width) probabilities."""
    predicted, observed = np.stack([results.target.predicted_and_observed(p, labels) for p in repeats], axis=1)
    return calibration_points(observed == 1, predicted, groups, bin_of(predicted, results.bins))


def _ece_caption(results: Results, noun: str) -> str:
    markers = (
        f"Each marker is one of the {results.bins} bins of equal width that ECE uses, and its area shows its share of "
        f"the {noun}s."
    )
    return " ".join([markers, *results.target.describe_reliability(), BARS])


def _slope_and_intercept(results: Results, model: ModelId, name: str) -> str:
    """Returns the calibration slope and intercept of a model for the class of this name, for a legend."""
    rows = model_rows(results.clinical.calibration_lines, model)
    estimates = rows[rows["class"] == name].set_index("metric")["estimate"]
    return ", ".join(f"{part} {number(estimates[f'calibration_{part}'], 2)}" for part in ("slope", "intercept"))


def _draw_curves(axes: Axes, results: Results, dichotomy: Dichotomy, bins: int, ticks: int) -> list[Line2D]:
    """Draws each model's curve, on axes that are zoomed in where the outcome is rare."""
    data, truth = results.predictions, dichotomy.contains(results.predictions.labels)
    probabilities = (data.probability_of(dichotomy, model) for model in results.plotted_models[:MAX_BANDED_CURVES])
    curves = [calibration_points(truth, p, data.groups, bins_of_equal_size(p, bins)) for p in probabilities]
    lines = [_draw(axes, points, style) for style, points in enumerate(curves)]
    highest = pd.concat(curves)[["stated", "high"]].max(axis=None)
    unit_square(axes, ticks, next((end for end in (0.1, 0.2, 0.5) if highest <= end), 1))
    return lines


def _bins_and_caption(results: Results, max_bins: int) -> tuple[int, str]:
    bins = int(np.clip(results.predictions.group_count // GROUPS_PER_BIN, 3, max_bins))
    return bins, (
        f"{results.scored_noun.capitalize()}s{results.over_repeats}, sorted by their probability into up to {bins} "
        f"bins of equal size. {BARS}"
    )


@with_labeller
def single_panel(results: Results, labeller: Labeller) -> Drawing:
    shown, (positive,) = results.plotted_models[:MAX_BANDED_CURVES], results.target.one_vs_rest
    bins, caption = _bins_and_caption(results, 10)
    figure, ((axes,),) = subplots(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = _draw_curves(axes, results, positive, bins, ticks=6)
    axes.set(xlabel=X_LABEL, ylabel=Y_LABEL)
    names = [
        f"{labeller.model(model, limit=24)}\n{_slope_and_intercept(results, model, positive.name)}" for model in shown
    ]
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(
        figure, f"{caption} Probabilities are overconfident at a slope below 1, and underconfident above it."
    )


@with_labeller
def by_class(results: Results, labeller: Labeller) -> Drawing:
    labels = results.predictions.labels
    dichotomies = [each for each in results.target.one_vs_rest if each.contains(labels).any()]
    bins, caption = _bins_and_caption(results, 6)
    figure, axes = wrapped_subplots(len(dichotomies), 0.95 if len(dichotomies) <= 6 else 1.08, 0.7)
    sizes = [each.contains(labels).sum() for each in dichotomies]
    titles = labeller.class_titles([each.name for each in dichotomies], sizes)
    for panel, dichotomy, title in zip(axes, dichotomies, titles, strict=True):
        lines = _draw_curves(panel, results, dichotomy, bins, ticks=3)
        panel.set_title(title)
    label_outer_axes(axes, X_LABEL if len(dichotomies) <= 16 else "Predicted", Y_LABEL)
    legend_below(figure, lines, [labeller.model(model) for model in results.plotted_models[:MAX_BANDED_CURVES]])
    return Drawing(figure, f"Each class against the rest; the panels' scales can differ. {caption}")


@with_labeller
def patient_reliability(results: Results, labeller: Labeller) -> Drawing:
    data = results.predictions
    figure, axes = wrapped_subplots(len(results.featured_models), 1.05, columns=min(len(results.featured_models), 3))
    for panel, model in zip(axes, results.featured_models, strict=True):
        unit_square(panel)
        _draw(panel, _ece_points(results, data.values(model), data.labels, data.groups), 0)
        panel.set_title(labeller.full_name(model, "\n"))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    few = f"With few {results.noun}s, even a calibrated method strays from the line."
    return Drawing(figure, f"{_ece_caption(results, results.noun)} {few}")


@with_labeller
def image_reliability(results: Results, labeller: Labeller) -> Drawing | str:
    run = results.run_results
    if run.held_out_images.empty:
        return "No arm of this run looks at images."
    scored, groups = run.held_out_images.groupby("backbone", sort=False), run.stored.images["group"].factorize()[0]
    figure, axes = wrapped_subplots(len(scored), 0.9, extra=0.6)
    for panel, (arm, images) in zip(axes, scored, strict=True):
        unit_square(panel)
        lines = []
        for style, stage in ((1, "before"), (0, "after")):
            p = results.target.values(images, stage)[None]
            lines.append(
                _draw(panel, _ece_points(results, p, images["label"].to_numpy(), groups[images["image"]]), style)
            )
        panel.set_title(labeller.name(arm, 24))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    legend_below(figure, lines, ["before calibration", "after calibration"])
    return Drawing(figure, f"Held-out {run.row_noun}s. {_ece_caption(results, run.row_noun)}")
