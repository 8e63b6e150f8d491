"""Draws the readers as points on the model's ROC curve, with a panel for each condition."""

from textwrap import shorten

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from cvrunner.cohort.ratings import MODEL
from cvrunner.evaluation.clinical.curves import ROC_GRID, pointwise_band, weighted_roc_curves
from cvrunner.evaluation.readers import ReaderResults
from cvrunner.report.figures.style import (
    BLUE,
    COLUMN,
    VERMILION,
    Drawing,
    draw_band,
    label_outer_axes,
    legend_below,
    line_style,
    subplots,
    unit_square,
    wrapped_subplots,
)
from cvrunner.report.wording import ESTIMATE


def roc_figure(results: ReaderResults) -> Drawing:
    study = results.study
    if len(study.readings) > 1:
        figure, panels = wrapped_subplots(len(study.readings), extra=0.6)
    else:
        figure, grid = subplots(1, 1, COLUMN + 0.3, COLUMN)
        panels = [grid[0, 0]]
    caption = _draw_model(panels, results) if study.model else []
    for axes, condition in zip(panels, study.readings, strict=True):
        unit_square(axes, ticks=6)
        if len(panels) > 1:
            axes.set_title(shorten(f"Condition '{condition}'", 40, placeholder=" …"))
        _draw_readers(axes, condition, results)
    label_outer_axes(panels, "1 − specificity", "Sensitivity")
    legend = dict(zip(*reversed(panels[0].get_legend_handles_labels()), strict=True))
    legend_below(figure, list(legend.values()), list(legend))
    if _shows_curves(results):
        caption.append("Each thin line joins a reader's results at every cut between ratings.")
    if study.scale.threshold is not None:
        caption.append("Each circle is a reader, and the diamond is their mean, with its 95 % intervals.")
    if study.model and not study.is_fully_crossed:
        caption.append("The model's curve is of all rated cases, and a reader's results are of that reader's own.")
    return Drawing(figure, " ".join(caption))


def _shows_curves(results: ReaderResults) -> bool:
    """Beside a model's curve the readers are points alone, if a threshold gives them one."""
    study = results.study
    return study.scale.is_graded and (not study.model or study.scale.threshold is None)


def _draw_model(panels: list[Axes], results: ReaderResults) -> list[str]:
    """Draws the model in every panel, and returns its sentences for the caption."""
    labels, scores = results.study.labels, results.study.model_reading().ratings
    curves = weighted_roc_curves(labels, scores, results.weights)
    line = roc_curve(labels, scores[0])[:2] if len(scores) == 1 else (np.append(0, ROC_GRID), np.append(0, curves[0]))
    low, high = pointwise_band(curves[1:])
    own = results.means[results.means["condition"] == MODEL].set_index("metric")["estimate"]
    for axes in panels:
        draw_band(axes, ROC_GRID, low, high, 0)
        axes.plot(*line, label="Model", **line_style(0))
        if "sensitivity" in own:
            point = 1 - own["specificity"], own["sensitivity"]
            axes.plot(*point, "s", color=BLUE, markersize=5, label="Model's decisions", zorder=4)
    averaged = f", averaged over {len(scores)} repeats" * (len(scores) > 1)
    return [f"The blue line is the model's ROC curve{averaged}, with a pointwise 95 % band."]


def _draw_readers(axes: Axes, condition: str, results: ReaderResults) -> None:
    study = results.study
    for reading in study.readings[condition].values() if _shows_curves(results) else ():
        if len(np.unique(labels := study.labels[reading.cases])) > 1:
            false, true, _ = roc_curve(labels, reading.ratings[0])
            axes.plot(false, true, color=VERMILION, linewidth=0.6, alpha=0.6, label="Readers' curves")
    if study.scale.threshold is None:
        return
    own = results.by_reader[results.by_reader["condition"] == condition]
    points = own.pivot(index="reader", columns="metric", values="estimate")
    x, y = 1 - points["specificity"], points["sensitivity"]
    axes.plot(x, y, "o", color=VERMILION, markersize=4, alpha=0.75, markeredgewidth=0, label="Readers", zorder=5)
    _draw_mean(axes, results.means[results.means["condition"] == condition].set_index("metric"))


def _draw_mean(axes: Axes, means: pd.DataFrame) -> None:
    (x, *across), (y, *upright) = 1 - means.loc["specificity", ESTIMATE], means.loc["sensitivity", ESTIMATE]
    axes.plot(across, [y, y], [x, x], upright, color="black", linewidth=0.7)
    axes.plot(x, y, "D", color="black", markersize=4, label="Readers' mean", zorder=6)
