"""Draws a measurement: predicted against observed, and the Bland-Altman plot. Both show the first repeat."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvrunner.evaluation.inference import Z
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import BLUE, COLUMN, GUIDE, VERMILION, Drawing, subplots
from cvrunner.report.results import Results
from cvrunner.report.wording import number

MAX_VECTOR_DOTS = 2000  # more would make a PDF slow to open


def _scatter(x: np.ndarray, y: np.ndarray, outside: np.ndarray) -> tuple[Figure, Axes]:
    """Draws one dot a patient, and a cross for those in the mask."""
    figure, ((axes,),) = subplots(1, 1, 3.5, COLUMN)
    style = {"s": np.clip(3000 / len(x), 2, 14), "alpha": 0.6, "rasterized": len(x) > MAX_VECTOR_DOTS}
    axes.scatter(x[~outside], y[~outside], color=BLUE, linewidths=0, **style)
    axes.scatter(x[outside], y[outside], color=VERMILION, marker="x", linewidths=0.7, **style)
    return figure, axes


def _quantity(results: Results, labeller: Labeller) -> str:
    column = results.record.config.label_column if results.run else None
    return f" {labeller.name(column, 20)}" if column else ""


def _dots(results: Results) -> str:
    repeats = len(results.predictions.folds)
    first = f", in the first of {repeats} repeats" if repeats > 1 else ""
    return (
        f"One mark for each {results.scored_noun}, as {results.names.model(results.primary_model)} predicted it{first}."
    )


@with_labeller
def predicted_observed(results: Results, labeller: Labeller) -> Drawing:
    data, model, quantity = results.predictions, results.primary_model, _quantity(results, labeller)
    predicted, (low, high) = data.probabilities[model][0], data.intervals[model][0].T
    figure, axes = _scatter(predicted, data.labels, (data.labels < low) | (data.labels > high))
    ends = np.array([min(predicted.min(), data.labels.min()), max(predicted.max(), data.labels.max())])
    limits = ends + np.array([-0.04, 0.04]) * (np.ptp(ends) or 1)
    axes.plot(limits, limits, **GUIDE)
    axes.set(xlim=limits, ylim=limits, xlabel=f"Predicted{quantity}", ylabel=f"Observed{quantity}")
    crosses = "" if np.isnan(low).all() else " A cross lies outside its prediction interval."
    return Drawing(figure, f"{_dots(results)} On the dotted line, the prediction is right.{crosses}")


@with_labeller
def bland_altman(results: Results, labeller: Labeller) -> Drawing | str:
    data = results.predictions
    if len(data.labels) < 2:
        return f"Limits of agreement need two {results.noun}s."
    predicted = data.probabilities[results.primary_model][0]
    errors = predicted - data.labels
    bias, half = errors.mean(), Z * errors.std(ddof=1)
    figure, axes = _scatter((predicted + data.labels) / 2, errors, np.zeros(len(errors), bool))
    axes.axhline(0, **GUIDE)
    for value, dashes in ((bias, "-"), (bias - half, "--"), (bias + half, "--")):
        axes.axhline(value, color=VERMILION, linestyle=dashes, linewidth=0.9)
        place = axes.get_yaxis_transform()
        axes.annotate(number(value, 2), (1, value), (3, 0), place, "offset points", va="center", size=7)
    axes.set(xlabel=f"Mean of predicted and observed{_quantity(results, labeller)}", ylabel="Predicted − observed")
    return Drawing(
        figure,
        f"{_dots(results)} The solid line is the bias, and the dashed ones are the 95 % limits of agreement: the bias "
        "± 1.96 standard deviations. Calibrated predictions vary less than the labels, so the marks tend to fall from "
        "left to right.",
    )
