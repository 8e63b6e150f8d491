"""Draws ROC and precision-recall curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.metrics import precision_recall_curve

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.curves import ROC_GRID, pointwise_band, weighted_roc_curves
from cvrunner.evaluation.clinical.operating_points import decisions_at_thresholds
from cvrunner.evaluation.inference import bootstrap_weights
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    GUIDE,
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
from cvrunner.report.wording import metric_row, number, with_interval
from cvrunner.targets.metrics import Dichotomy

BAND_DRAWS = 400
MAX_LINES = 4
POOLED = " The sites are pooled here, so see also the result of each site."
BANDS = "Bands are pointwise 95 % intervals, from resampling groups."
NEEDS_TWO_CLASSES = "A ROC curve needs {noun}s of two classes."
X_LABEL, Y_LABEL = "1 − specificity", "Sensitivity"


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
    axes.fill_between(
        ROC_GRID, *pointwise_band(curves), color=COLOURS[style], alpha=0.1 if style else 0.18, linewidth=0
    )
    return axes.plot([0, *ROC_GRID], [0, *curves[0]], **line_style(style))[0]


def _note(results: Results) -> str:
    return BANDS + POOLED if results.run and results.run.sites_held_out else BANDS


def _auroc(results: Results, model: ModelId, metric: str = "auroc") -> str:
    row = metric_row(results, model, metric)
    return with_interval(row["estimate"], row["low"], row["high"], 2)


@with_labeller
def single_panel(results: Results, labeller: Labeller) -> Drawing | str:
    if not _defined_dichotomies(results):
        return NEEDS_TWO_CLASSES.format(noun=results.noun)
    data, shown, weights = results.predictions, results.plotted_models[:MAX_BANDED_CURVES], _band_weights(results)
    figure, ((axes,),) = subplots(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = []
    for style, model in enumerate(shown):
        lines.append(_draw_roc(axes, results, model, _defined_dichotomies(results), weights, style))
        decisions = decisions_at_thresholds(data, model, results.thresholds)
        point = (decisions[:, data.labels == label].mean() for label in (0, 1))
        axes.plot(*point, MARKERS[style], color=COLOURS[style], markeredgecolor="white", markersize=6, zorder=4)
    unit_square(axes, 6)
    axes.set(xlabel=X_LABEL, ylabel=Y_LABEL)
    names = [f"{labeller.model(model, limit=24)}\nAUROC {_auroc(results, model)}" for model in shown]
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(
        figure,
        f"{results.scored_noun.capitalize()}s{results.over_repeats}. The nearer a curve comes to the top left corner, "
        "the better; the dotted line is chance. A marker shows the decisions at "
        f"{results.decision_rule}. {_note(results)}",
    )


@with_labeller
def by_class(results: Results, labeller: Labeller) -> Drawing | str:
    if not _defined_dichotomies(results):
        return NEEDS_TWO_CLASSES.format(noun=results.noun)
    dichotomies, shown, weights = (
        _defined_dichotomies(results),
        results.plotted_models[:MAX_BANDED_CURVES],
        _band_weights(results),
    )
    figure, axes = wrapped_subplots(len(dichotomies), 0.95 if len(dichotomies) <= 6 else 1.08, 0.7)
    sizes = [dichotomy.contains(results.predictions.labels).sum() for dichotomy in dichotomies]
    titles = labeller.class_titles([dichotomy.name for dichotomy in dichotomies], sizes)
    for panel, dichotomy, title in zip(axes, dichotomies, titles, strict=True):
        lines = [_draw_roc(panel, results, model, [dichotomy], weights, style) for style, model in enumerate(shown)]
        unit_square(panel)
        area = _auroc(results, shown[0], dichotomy.auroc_name)
        panel.set_title(title)
        panel.text(1, 0.02, area.replace(" (", "\n("), ha="right", color=COLOURS[0], fontsize=7)
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    legend_below(figure, lines, [labeller.model(model) for model in shown])
    return Drawing(
        figure,
        f"Each class against the rest, on {results.scored_noun}s{results.over_repeats}. The number is the AUROC "
        f"of {results.names.model(shown[0])}, and the dotted line is chance. {_note(results)}",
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
        left.set(xlabel=X_LABEL, ylabel=Y_LABEL)
        right.set(xlabel="Recall", ylabel="Precision", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        right.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        names = [f"{labeller.full_name(model, chr(10), 24)}\n{_areas(results, model)}" for model in models]
        right.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, labelspacing=0.7)
    means = "" if len(dichotomies) == 1 else " Each curve is the mean over the classes, each against the rest."
    return Drawing(
        figure, f"{results.scored_noun.capitalize()}s{results.over_repeats}.{means} Dotted lines are chance. {BANDS}"
    )


def _areas(results: Results, model: ModelId) -> str:
    areas = [metric for metric in results.target.metrics if metric.name in ("auroc", "auprc")]
    return ", ".join(f"{area.title} {number(metric_row(results, model, area.name)['estimate'], 2)}" for area in areas)


def _precisions(results: Results, model: ModelId, dichotomies: list[Dichotomy]) -> np.ndarray:
    """Returns the mean precision at each recall of GRID."""
    data, curves = results.predictions, []
    for dichotomy in dichotomies:
        for p in data.probability_of(dichotomy, model):
            precisions, recalls, _ = precision_recall_curve(dichotomy.contains(data.labels), p)
            curves.append(precisions[-2::-1][np.searchsorted(recalls[-2::-1], np.maximum(ROC_GRID, 1e-9))])
    return np.mean(curves, axis=0)
