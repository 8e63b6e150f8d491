"""ROC and precision-recall curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.metrics import precision_recall_curve

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.bands import GRID, band, sensitivities
from cvrunner.evaluation.clinical.questions import Dichotomy, calls, each_class
from cvrunner.evaluation.inference import bootstrap_weights
from cvrunner.report.figures.chosen_series import leading, main_series, over_repeats
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    GUIDE,
    MARKERS,
    Drawing,
    label_outer_axes,
    legend_below,
    panels,
    summary,
    tiles,
    unit_square,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import metric_of, number, with_interval

BAND_DRAWS = 400
MOST_LINES = 4
POOLED = " The sites are pooled here, so see also the result of each site."
BANDS = "Bands are pointwise 95 % intervals, from resampling groups."
X_LABEL, Y_LABEL = "1 − specificity", "Sensitivity"


def _answerable(results: Results) -> list[Dichotomy]:
    labels = results.predictions.labels
    return [question for question in each_class(results.target) if 0 < question.answers(labels).mean() < 1]


def _weights(results: Results) -> np.ndarray:
    """Column 0 weighs every patient once, and so gives the estimate."""
    data = results.predictions
    draws = bootstrap_weights(data.labels, data.groups, BAND_DRAWS, results.seed)
    return np.column_stack([np.ones(len(draws), draws.dtype), draws])


def _draw_roc(
    axes: Axes, results: Results, series: ModelId, questions: list[Dichotomy], weights: np.ndarray, style: int
) -> Line2D:
    """The mean of the questions' curves."""
    data = results.predictions
    each = [sensitivities(own.answers(data.labels), own.probabilities(data, series), weights) for own in questions]
    curves = np.mean(each, axis=0)
    axes.fill_between(GRID, *band(curves), color=COLOURS[style], alpha=0.1 if style else 0.18, linewidth=0)
    return axes.plot([0, *GRID], [0, *curves[0]], **summary(style))[0]


def _note(results: Results) -> str:
    return BANDS + POOLED if results.run and results.run.sites_held_out else BANDS


def _auroc(results: Results, series: ModelId, metric: str = "auroc") -> str:
    row = metric_of(results, series, metric)
    return with_interval(row["estimate"], row["low"], row["high"], 2)


@lettered
def roc(results: Results, words: Lettering) -> Drawing | str:
    if not _answerable(results):
        return f"A ROC curve needs {results.noun}s of two classes."
    return _of_two_classes(results, words) if results.target.is_binary else _of_each_class(results, words)


def _of_two_classes(results: Results, words: Lettering) -> Drawing:
    data, shown, weights = results.predictions, leading(results), _weights(results)
    figure, ((axes,),) = panels(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    lines = []
    for style, series in enumerate(shown):
        lines.append(_draw_roc(axes, results, series, _answerable(results), weights, style))
        called = calls(data, series, results.thresholds)
        point = (called[:, data.labels == label].mean() for label in (0, 1))
        axes.plot(*point, MARKERS[style], color=COLOURS[style], markeredgecolor="white", markersize=6, zorder=4)
    unit_square(axes, 6)
    axes.set(xlabel=X_LABEL, ylabel=Y_LABEL)
    names = [f"{words.model(series, most=24)}\nAUROC {_auroc(results, series)}" for series in shown]
    figure.legend(lines, names, loc="outside lower center")
    threshold = "a threshold of 0.5" if results.thresholds.empty else "the folds' thresholds"
    return Drawing(
        figure,
        f"Held-out {results.noun}s{over_repeats(results)}. The nearer a curve comes to the top left corner, the "
        f"better; the dotted line is chance. A marker shows the decisions at {threshold}. {_note(results)}",
    )


def _of_each_class(results: Results, words: Lettering) -> Drawing:
    questions, shown, weights = _answerable(results), leading(results), _weights(results)
    figure, axes = tiles(len(questions), 0.95 if len(questions) <= 6 else 1.08, 0.7)
    sizes = [question.answers(results.predictions.labels).sum() for question in questions]
    titles = words.class_titles([question.name for question in questions], sizes)
    for panel, question, title in zip(axes, questions, titles, strict=True):
        lines = [_draw_roc(panel, results, series, [question], weights, style) for style, series in enumerate(shown)]
        unit_square(panel)
        area = _auroc(results, shown[0], f"auroc_{question.name}")
        panel.set_title(title)
        panel.text(1, 0.02, area.replace(" (", "\n("), ha="right", color=COLOURS[0], fontsize=7)
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    legend_below(figure, lines, [words.model(series) for series in shown])
    return Drawing(
        figure,
        f"Each class against the rest, on held-out {results.noun}s{over_repeats(results)}. The number is the AUROC of "
        f"{results.names.model(shown[0])}, and the dotted line is chance. {_note(results)}",
    )


@lettered
def curves(results: Results, words: Lettering) -> Drawing | str:
    """Every arm or compared run is here."""
    if not (questions := _answerable(results)):
        return f"These curves need {results.noun}s of two classes."
    data, weights = results.predictions, _weights(results)
    shown = list(dict.fromkeys([*main_series(results), *results.featured]))
    rows = np.array_split(np.arange(len(shown)), -(-len(shown) // MOST_LINES))
    figure, axes = panels(len(rows), 2, 2.35 * len(rows))
    for (left, right), row in zip(axes, rows, strict=True):
        own = [shown[index] for index in row]
        lines = [_draw_roc(left, results, series, questions, weights, style) for style, series in enumerate(own)]
        for style, series in enumerate(own):
            right.plot(GRID, _precisions(results, series, questions), **summary(style))
        unit_square(left)
        right.axhline(np.mean([question.answers(data.labels).mean() for question in questions]), **GUIDE)
        left.set(xlabel=X_LABEL, ylabel=Y_LABEL)
        right.set(xlabel="Recall", ylabel="Precision", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        right.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        names = [f"{words.series(series, chr(10), 24)}\n{_areas(results, series)}" for series in own]
        right.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, labelspacing=0.7)
    means = "" if results.target.is_binary else " Each curve is the mean over the classes, each against the rest."
    return Drawing(figure, f"Held-out {results.noun}s{over_repeats(results)}.{means} Dotted lines are chance. {BANDS}")


def _areas(results: Results, series: ModelId) -> str:
    metrics = ("auroc", "auprc") if results.target.is_binary else ("auroc",)
    return ", ".join(f"{name.upper()} {number(metric_of(results, series, name)['estimate'], 2)}" for name in metrics)


def _precisions(results: Results, series: ModelId, questions: list[Dichotomy]) -> np.ndarray:
    """At each recall of GRID."""
    data, curves = results.predictions, []
    for question in questions:
        for p in question.probabilities(data, series):
            precisions, recalls, _ = precision_recall_curve(question.answers(data.labels), p)
            curves.append(precisions[-2::-1][np.searchsorted(recalls[-2::-1], np.maximum(GRID, 1e-9))])
    return np.mean(curves, axis=0)
