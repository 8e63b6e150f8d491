"""Figures of each method's patient probabilities."""

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from cvrunner.core.outcome import called_positive
from cvrunner.core.scores import confusion
from cvrunner.report.figures.style import (
    BLUE,
    COLOURS,
    DASHES,
    GREY,
    ROW,
    Drawing,
    draw_reliability,
    label_rows,
    panels,
    series_label,
    short,
    tiles,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import METRIC_NAMES, metric_of, number

GRID = np.linspace(0, 1, 1001)


def _over_repeats(results: Results) -> str:
    repeats = len(results.predictions.folds)
    return f", averaged over {repeats} repeats" if repeats > 1 else ""


def methods(results: Results) -> Drawing:
    series = list(results.predictions.probabilities)
    table = results.metrics.dropna(subset="estimate")
    metrics = [name for name in ("brier", "auroc", "balanced_accuracy") if (table["metric"] == name).any()]
    figure, axes = panels(1, len(metrics), 0.9 + ROW * len(series))
    for panel, metric in zip(axes[0], metrics, strict=True):
        rows, y = table[table["metric"] == metric], np.arange(len(series))
        panel.axvline(metric_of(results, results.reference, metric)["estimate"], color=GREY, linestyle=":")
        panel.hlines(y, rows["low"], rows["high"], BLUE, linewidth=1)
        panel.plot(rows["estimate"], y, "o", color=BLUE, markersize=4)
        panel.set(yticks=[], ylim=(len(series) - 0.5, -0.5), xlabel=METRIC_NAMES[metric])
        panel.locator_params(axis="x", nbins=3)
    label_rows(axes[0, 0], [series_label(each) for each in series])
    return Drawing(
        figure,
        "Estimates with 95 % intervals; the dotted line is the reference. Lower is better for the Brier score. "
        "Overlap says little here, because the methods share their patients: see the paired comparisons.",
    )


def curves(results: Results) -> Drawing | str:
    data = results.predictions
    if data.labels.min() == data.labels.max():
        return "These curves need patients of both classes."
    figure, ((roc, pr),) = panels(1, 2, 4.2 + 0.1 * len(results.featured))
    for style, series in enumerate(results.featured):
        sensitivity, precision = [], []
        for p in data.probabilities[series]:
            sensitivity.append(np.interp(GRID, *roc_curve(data.labels, p)[:2]))
            precisions, recalls, _ = precision_recall_curve(data.labels, p)
            precision.append(precisions[-2::-1][np.searchsorted(recalls[-2::-1], np.maximum(GRID, 1e-9))])
        look = {"color": COLOURS[style], "linestyle": DASHES[style], "linewidth": 1.3}
        roc.plot([0, *GRID], [0, *np.mean(sensitivity, axis=0)], **look)
        pr.plot(GRID, np.mean(precision, axis=0), **look)
    areas = [
        [number(metric_of(results, s, name)["estimate"], 2) for name in ("auroc", "auprc")] for s in results.featured
    ]
    names = [f"{series_label(s)} ({', '.join(area)})" for s, area in zip(results.featured, areas, strict=True)]
    figure.legend(list(roc.lines), names, loc="outside lower center", ncols=2 if max(map(len, names)) < 62 else 1)
    roc.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    pr.axhline(data.labels.mean(), color=GREY, linewidth=0.6)
    roc.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    pr.set(xlabel="Recall", ylabel="Precision", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return Drawing(
        figure, f"Held-out {results.noun}s{_over_repeats(results)}. In brackets: AUROC, AUPRC. Grey: chance."
    )


def confusion_matrices(results: Results) -> Drawing:
    data, names = results.predictions, [short(name, 12) for name in results.classes]
    figure, axes = tiles(len(results.featured), 2.3)
    for panel, series in zip(axes, results.featured, strict=True):
        repeats = [confusion(data.labels, called_positive(p)).sum(axis=0) for p in data.probabilities[series]]
        counts = np.mean(repeats, axis=0).reshape(2, 2)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        panel.pcolormesh([-0.5, 0.5, 1.5], [-0.5, 0.5, 1.5], shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            panel.text(column, row, f"{count:,.{int(len(repeats) > 1)}f}", ha="center", va="center", color=colour)
        label_rows(panel, names)
        panel.set_xticks([0, 1], names)
        panel.set(title=series_label(series, "\n"), xlabel="Called", ylabel="Truth")
    return Drawing(
        figure,
        f"{results.noun.capitalize()}s at a threshold of 0.5{_over_repeats(results)}. Shading is the "
        "share of each row.",
    )


def reliability(results: Results) -> Drawing:
    data = results.predictions
    figure, axes = tiles(len(results.featured), 2.8)
    for panel, series in zip(axes, results.featured, strict=True):
        p = data.probabilities[series]
        draw_reliability(panel, p.ravel(), np.tile(data.labels, len(p)), results.bins, 0)
        panel.set_title(series_label(series, "\n"))
    return Drawing(
        figure,
        f"{results.bins} equal-width bins{_over_repeats(results)}; a marker's area shows its share of the "
        f"{results.noun}s. "
        "With few patients even a calibrated method strays from the diagonal.",
    )
