"""Draws the curves that judge probabilities: ROC, precision-recall and calibration curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.metrics import precision_recall_curve

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.curves import (
    ROC_GRID,
    bins_of_equal_size,
    calibration_points,
    pointwise_band,
    weighted_roc_curves,
)
from cvrunner.evaluation.inference import bootstrap_weights
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    GUIDE,
    MARKERS,
    MAX_BANDED_CURVES,
    Drawing,
    draw_band,
    label_outer_axes,
    legend_below,
    line_style,
    subplots,
    unit_square,
    wrapped_subplots,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import ESTIMATE, number, with_interval
from cvrunner.targets.metrics import Dichotomy
from cvrunner.targets.scores import bin_of

BAND_DRAWS = 400
MAX_LINES = 4
GROUPS_PER_BIN = 15
POOLED = " The sites are pooled here, so see also the result of each site."
BANDS = "Bands are pointwise 95 % intervals, from resampling groups."
BARS = "Bars are 95 % intervals by group. On the dotted line, a probability means what it says."
NEEDS_TWO_CLASSES = "A ROC curve needs {noun}s of two classes."
FALSE_POSITIVES, SENSITIVITY = "1 − specificity", "Sensitivity"
PREDICTED, OBSERVED = "Predicted probability", "Observed share"


def _class_panels(results: Results, labeller: Labeller, dichotomies: list[Dichotomy]) -> tuple[Figure, list[Axes]]:
    """Returns a figure with a titled panel for each class."""
    figure, axes = wrapped_subplots(len(dichotomies), 0.95 if len(dichotomies) <= 6 else 1.08, 0.7)
    sizes = [each.contains(results.predictions.labels).sum() for each in dichotomies]
    for panel, title in zip(axes, labeller.class_titles([each.name for each in dichotomies], sizes), strict=True):
        panel.set_title(title)
    return figure, axes


def _scored(results: Results) -> str:
    """Returns the words that open a caption, as in `Held-out patients, averaged over 2 repeats`."""
    return f"{results.scored_noun.capitalize()}s{results.over_repeats}"


def _defined_dichotomies(results: Results) -> list[Dichotomy]:
    """Returns the classes that have patients both inside and outside them, and so have a curve."""
    labels = results.predictions.labels
    return [dichotomy for dichotomy in results.target.one_vs_rest if 0 < dichotomy.contains(labels).mean() < 1]


def _band_weights(results: Results) -> np.ndarray:
    """Returns (patients, draws) bootstrap weights. Column 0 weighs everyone once, and so gives the estimate."""
    data = results.predictions
    draws = bootstrap_weights(data.labels, data.groups, BAND_DRAWS, results.seed)
    return np.column_stack([np.ones(len(draws), draws.dtype), draws])


def _draw_roc(
    axes: Axes, results: Results, model: ModelId, dichotomies: list[Dichotomy], weights: np.ndarray, style: int
) -> Line2D:
    """Draws the mean of the dichotomies' curves, with its band."""
    data = results.predictions
    pairs = ((each.contains(data.labels), data.probability_of(each, model)) for each in dichotomies)
    curves = np.mean([weighted_roc_curves(truth, p, weights) for truth, p in pairs], axis=0)
    low, high = pointwise_band(curves)
    draw_band(axes, ROC_GRID, low, high, style)
    return axes.plot([0, *ROC_GRID], [0, *curves[0]], **line_style(style))[0]


def _bands_note(results: Results) -> str:
    return results.grouped(BANDS) + (POOLED if results.sites_held_out else "")


def _auroc(results: Results, model: ModelId, metric: str) -> str:
    estimate, low, high = results.metric_row(model, metric)[ESTIMATE]
    return with_interval(estimate, low, high, 2)


@with_labeller
def roc(results: Results, labeller: Labeller) -> Drawing | str:
    if not (dichotomies := _defined_dichotomies(results)):
        return NEEDS_TWO_CLASSES.format(noun=results.noun)
    data, shown, weights = results.predictions, results.plotted_models[:MAX_BANDED_CURVES], _band_weights(results)
    figure, ((axes,),) = subplots(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = []
    for style, model in enumerate(shown):
        lines.append(_draw_roc(axes, results, model, dichotomies, weights, style))
        decisions = data.decisions(model)
        point = (decisions[:, data.labels == label].mean() for label in (0, 1))
        axes.plot(*point, MARKERS[style], color=COLOURS[style], markeredgecolor="white", markersize=6, zorder=4)
    unit_square(axes, 6)
    axes.set(xlabel=FALSE_POSITIVES, ylabel=SENSITIVITY)
    name = "auroc" if results.sites_held_out else results.discrimination
    (title,) = results.titles([name])
    names = [f"{labeller.model(model, limit=24)}\n{title} {_auroc(results, model, name)}" for model in shown]
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(
        figure,
        f"{_scored(results)}. The nearer a curve comes to the top left corner, the better; the dotted line is chance. "
        f"A marker shows the decisions at {results.decision_rule}. {_bands_note(results)}",
    )


@with_labeller
def roc_by_class(results: Results, labeller: Labeller) -> Drawing | str:
    if not (dichotomies := _defined_dichotomies(results)):
        return NEEDS_TWO_CLASSES.format(noun=results.noun)
    shown, weights = results.plotted_models[:MAX_BANDED_CURVES], _band_weights(results)
    figure, axes = _class_panels(results, labeller, dichotomies)
    for panel, dichotomy in zip(axes, dichotomies, strict=True):
        lines = [_draw_roc(panel, results, model, [dichotomy], weights, style) for style, model in enumerate(shown)]
        unit_square(panel)
        area = _auroc(results, shown[0], dichotomy.auroc_name)
        panel.text(1, 0.02, area.replace(" (", "\n("), ha="right", color=COLOURS[0], fontsize=7)
    label_outer_axes(axes, FALSE_POSITIVES, SENSITIVITY)
    legend_below(figure, lines, [labeller.model(model) for model in shown])
    return Drawing(
        figure,
        f"Each class against the rest, on {results.scored_noun}s{results.over_repeats}. The number is the AUROC "
        f"of {results.names.model(shown[0])}, and the dotted line is chance. {_bands_note(results)}",
    )


@with_labeller
def roc_and_precision_recall(results: Results, labeller: Labeller) -> Drawing | str:
    """Draws both curves for every arm or compared run, a few to a row."""
    if not (dichotomies := _defined_dichotomies(results)):
        return f"These curves need {results.noun}s of two classes."
    data, weights = results.predictions, _band_weights(results)
    shown = list(dict.fromkeys([*results.plotted_models, *results.featured_models]))
    rows = np.array_split(np.arange(len(shown)), -(-len(shown) // MAX_LINES))
    figure, axes = subplots(len(rows), 2, 2.35 * len(rows))
    for (left, right), row in zip(axes, rows, strict=True):
        models = [shown[index] for index in row]
        lines = [_draw_roc(left, results, model, dichotomies, weights, style) for style, model in enumerate(models)]
        for style, model in enumerate(models):
            right.plot(ROC_GRID, _precisions(results, model, dichotomies), **line_style(style))
        unit_square(left)
        right.axhline(np.mean([dichotomy.contains(data.labels).mean() for dichotomy in dichotomies]), **GUIDE)
        left.set(xlabel=FALSE_POSITIVES, ylabel=SENSITIVITY)
        right.set(xlabel="Recall", ylabel="Precision", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        right.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        names = [f"{labeller.full_name(model, chr(10), 24)}\n{_areas(results, model)}" for model in models]
        right.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, labelspacing=0.7)
    means = "" if len(dichotomies) == 1 else " Each curve is the mean over the classes, each against the rest."
    return Drawing(figure, f"{_scored(results)}.{means} Dotted lines are chance. {results.grouped(BANDS)}")


def _areas(results: Results, model: ModelId) -> str:
    areas = [metric for metric in results.target.metrics if metric.name in ("auroc", "auprc")]
    return ", ".join(f"{area.title} {number(results.metric_row(model, area.name)['estimate'], 2)}" for area in areas)


def _precisions(results: Results, model: ModelId, dichotomies: list[Dichotomy]) -> np.ndarray:
    """Returns the mean precision at each recall of `ROC_GRID`."""
    data, curves = results.predictions, []
    for dichotomy in dichotomies:
        for p in data.probability_of(dichotomy, model):
            precisions, recalls, _ = precision_recall_curve(dichotomy.contains(data.labels), p)
            curves.append(precisions[-2::-1][np.searchsorted(recalls[-2::-1], np.maximum(ROC_GRID, 1e-9))])
    return np.mean(curves, axis=0)


def draw_calibration(axes: Axes, points: pd.DataFrame, style: int) -> Line2D:
    """Draws one curve, on which a marker's area shows the share of its bin. Returns a handle for the legend."""
    colour, sizes = COLOURS[style], 5 + 50 * points["share"]
    axes.vlines(points["stated"], points["low"], points["high"], colour, linewidth=0.8, alpha=0.45)
    axes.plot(points["stated"], points["observed"], **line_style(style))
    axes.scatter(points["stated"], points["observed"], sizes, colour, marker=MARKERS[style], clip_on=False, zorder=3)
    return Line2D([], [], marker=MARKERS[style], markersize=4, **line_style(style))


def _ece_points(results: Results, repeats: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Returns the points that the calibration error sums over, from (repeats, rows, width) probabilities."""
    target = results.target.classification
    predicted, observed = np.stack([target.predicted_and_observed(p, labels) for p in repeats], axis=1)
    return calibration_points(observed == 1, predicted, groups, bin_of(predicted, results.bins))


def _ece_caption(results: Results, noun: str) -> str:
    markers = (
        f"Each marker is one of the {results.bins} bins of equal width that ECE uses, and its area shows its share of "
        f"the {noun}s."
    )
    return " ".join([markers, *results.target.classification.reliability_notes, results.grouped(BARS)])


def _slope_and_intercept(results: Results, model: ModelId, name: str) -> str:
    """Returns the calibration slope and intercept of a model for the class of this name, for a legend."""
    rows = model_rows(results.clinical.calibration_lines, model)
    estimates = rows[rows["class"] == name].set_index("metric")["estimate"]
    return ", ".join(f"{part} {number(estimates[f'calibration_{part}'], 2)}" for part in ("slope", "intercept"))


def _draw_calibrations(axes: Axes, results: Results, dichotomy: Dichotomy, bins: int, ticks: int) -> list[Line2D]:
    """Draws each model's curve, on axes that are zoomed in where the outcome is rare."""
    data, truth = results.predictions, dichotomy.contains(results.predictions.labels)
    probabilities = (data.probability_of(dichotomy, model) for model in results.plotted_models[:MAX_BANDED_CURVES])
    curves = [calibration_points(truth, p, data.groups, bins_of_equal_size(p, bins)) for p in probabilities]
    lines = [draw_calibration(axes, points, style) for style, points in enumerate(curves)]
    highest = pd.concat(curves)[["stated", "high"]].max(axis=None)
    unit_square(axes, ticks, next((end for end in (0.1, 0.2, 0.5) if highest <= end), 1))
    return lines


def _bins_and_caption(results: Results, max_bins: int) -> tuple[int, str]:
    bins = int(np.clip(results.predictions.group_count // GROUPS_PER_BIN, 3, max_bins))
    bars = results.grouped(BARS)
    return bins, f"{_scored(results)}, sorted by their probability into up to {bins} bins of equal size. {bars}"


@with_labeller
def calibration(results: Results, labeller: Labeller) -> Drawing:
    shown, (positive,) = results.plotted_models[:MAX_BANDED_CURVES], results.target.one_vs_rest
    bins, caption = _bins_and_caption(results, 10)
    figure, ((axes,),) = subplots(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = _draw_calibrations(axes, results, positive, bins, ticks=6)
    axes.set(xlabel=PREDICTED, ylabel=OBSERVED)
    names = [
        f"{labeller.model(model, limit=24)}\n{_slope_and_intercept(results, model, positive.name)}" for model in shown
    ]
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(
        figure, f"{caption} Probabilities are overconfident at a slope below 1, and underconfident above it."
    )


@with_labeller
def calibration_by_class(results: Results, labeller: Labeller) -> Drawing:
    labels = results.predictions.labels
    dichotomies = [each for each in results.target.one_vs_rest if each.contains(labels).any()]
    bins, caption = _bins_and_caption(results, 6)
    figure, axes = _class_panels(results, labeller, dichotomies)
    for panel, dichotomy in zip(axes, dichotomies, strict=True):
        lines = _draw_calibrations(panel, results, dichotomy, bins, ticks=3)
    label_outer_axes(axes, PREDICTED if len(dichotomies) <= 16 else "Predicted", OBSERVED)
    legend_below(figure, lines, [labeller.model(model) for model in results.plotted_models[:MAX_BANDED_CURVES]])
    return Drawing(figure, f"Each class against the rest; the panels' scales can differ. {caption}")


@with_labeller
def patient_reliability(results: Results, labeller: Labeller) -> Drawing:
    data = results.predictions
    figure, axes = wrapped_subplots(len(results.featured_models), 1.05, columns=min(len(results.featured_models), 3))
    for panel, model in zip(axes, results.featured_models, strict=True):
        unit_square(panel)
        draw_calibration(panel, _ece_points(results, data.values(model), data.labels, data.groups), 0)
        panel.set_title(labeller.full_name(model, "\n"))
    label_outer_axes(axes, PREDICTED, OBSERVED)
    few = f"With few {results.noun}s, even a calibrated method strays from the line."
    return Drawing(figure, f"{_ece_caption(results, results.noun)} {few}")


@with_labeller
def image_reliability(results: Results, labeller: Labeller) -> Drawing | str:
    if (held_out := results.run_results.held_out_images).empty:
        return "No arm of this run looks at images."
    scored, groups = held_out.groupby("backbone", sort=False), results.stored.images["group"].factorize()[0]
    figure, axes = wrapped_subplots(len(scored), 0.9, extra=0.6)
    for panel, (arm, images) in zip(axes, scored, strict=True):
        unit_square(panel)
        lines = []
        for style, stage in ((1, "before"), (0, "after")):
            p = results.target.values(images, stage)[None]
            points = _ece_points(results, p, images["label"].to_numpy(), groups[images["image"]])
            lines.append(draw_calibration(panel, points, style))
        panel.set_title(labeller.name(arm, 24))
    label_outer_axes(axes, PREDICTED, OBSERVED)
    legend_below(figure, lines, ["before calibration", "after calibration"])
    return Drawing(figure, f"Held-out {results.row_noun}s. {_ece_caption(results, results.row_noun)}")
