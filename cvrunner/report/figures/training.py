"""Draws how the training went: the learning curve, the trials of a search, and each fit's history."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    VERMILION,
    Drawing,
    legend_below,
    line_style,
    subplots,
)
from cvrunner.report.results import Results

CURVES = {
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_macro_f1": "Validation macro-F1",
    "validation_c_index": "Validation C-index",
}
MARKS = {"stopped": ("x", GREY), "finished": ("o", BLUE), "winner": ("D", VERMILION)}
MAX_COLUMNS = 4


@with_labeller
def learning_curve(results: Results, labeller: Labeller) -> Drawing:
    table = results.clinical.learning_curve
    curves = dict(iter(table.groupby(["backbone", "method", "metric"])))
    lead = results.target.discrimination_metric
    every = [model for model in results.plotted_models if (*model, lead) in curves]
    shown, sizes = every[: len(COLOURS)], np.unique(table["training_groups"])
    metrics = [lead, results.proper_score if results.primary_metric == lead else results.primary_metric]
    figure, (axes,) = subplots(1, 2, 3 + 0.08 * len(shown))
    for panel, metric in zip(axes, metrics, strict=True):
        lines = []
        for style, model in enumerate(shown):
            points = curves[*model, metric]
            # The models stand side by side, so that their bars do not hide each other.
            x = points["training_groups"] + (style - (len(shown) - 1) / 2) * 0.015 * sizes.max()
            panel.vlines(x, points["low"], points["high"], COLOURS[style], linewidth=0.9, alpha=0.6)
            lines += panel.plot(x, points["estimate"], marker=MARKERS[style], markersize=4, **line_style(style))
        plotted = results.target.metric(metric)
        better = "lower" if plotted.lower_is_better else "higher"
        panel.set(xlabel=results.grouped("Training groups in a fold"), ylabel=f"{plotted.title} ({better} is better)")
        panel.set_xlim(0, 1.1 * sizes.max())
        panel.locator_params(axis="x", integer=True, nbins=6)
    legend_below(figure, lines, [labeller.model(model) for model in shown])
    part = " learning_curve.csv has the other methods." if len(shown) < len(every) else ""
    return Drawing(
        figure,
        f"The same held-out {results.noun}s, scored after training on shares of the training set. A curve "
        "that still improves at its right end suggests that more patients would help. Bars are 95 % intervals. The "
        f"points share their {results.noun}s, so judge a gain by the paired differences in learning_curve.csv.{part}",
    )


@with_labeller
def trials(results: Results, labeller: Labeller) -> Drawing:
    """Draws the validation loss against each setting, for each arm that has a search."""
    stored = results.stored
    spaces = {arm: list(stored.search_space_of(arm).items()) for arm in stored.record.trained_arms}
    columns = min(max(map(len, spaces.values())), MAX_COLUMNS)
    rows = [(arm, space[at : at + columns]) for arm, space in spaces.items() for at in range(0, len(space), columns)]
    figure, axes = subplots(len(rows), columns, 0.5 + 1.9 * len(rows), sharey="row")
    for row, (arm, settings) in zip(axes, rows, strict=True):
        for panel, (name, (kind, values)) in zip(row, settings, strict=False):
            wide = kind != "uniform" and min(values) > 0 and max(values) >= 30 * min(values)
            _draw_setting(panel, stored.trials[stored.trials["backbone"] == arm], name, wide)
        for unused in row[len(settings) :]:
            unused.remove()
        row[0].set_ylabel("Validation NLL")
        row[0].set_title(labeller.name(arm), loc="left")
    handles = [Line2D([], [], marker=marker, color=colour, linestyle="") for marker, colour in MARKS.values()]
    legend_below(figure, handles, list(MARKS))
    return Drawing(
        figure,
        "One mark a trial of a fold, at its last score. Each fold has other validation patients, so scores compare "
        "within a fold; and the search chose by them, so they are optimistic. trials.csv lists them all.",
    )


def _draw_setting(axes: Axes, trials: pd.DataFrame, name: str, logarithmic: bool) -> None:
    for state, (marker, colour) in MARKS.items():
        shown = trials[trials["state"].mask(trials["winner"], "winner") == state]
        axes.plot(shown[name], shown["nll"], marker, color=colour, markersize=3.5, alpha=0.75)
    axes.set_xlabel(name)
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))


@with_labeller
def training_curves(results: Results, labeller: Labeller) -> Drawing | str:
    """Draws the curves that each arm's fits recorded."""
    stored = results.stored
    fits = {name: [fit for fit in stored.fits_of(name) if fit["history"]] for name in stored.record.trained_arms}
    fits = {name: arm_fits for name, arm_fits in fits.items() if arm_fits}
    if not fits:
        expected = any(arm.epochs for arm in stored.record.arms.values())
        return "The fits' histories are missing." if expected else "No arm was trained in epochs."
    recorded = {arm: [name for name in CURVES if name in arm_fits[0]["history"][0]] for arm, arm_fits in fits.items()}
    columns = max(map(len, recorded.values()))
    figure, axes = subplots(len(fits), columns, 0.2 + 1.8 * len(fits))
    for row, (arm, arm_fits) in zip(axes, fits.items(), strict=True):
        histories = [pd.DataFrame(fit["history"]).set_index("epoch") for fit in arm_fits]
        for panel, column in zip(row, recorded[arm], strict=False):
            for history in histories:
                panel.plot(history[column], color=BLUE, linewidth=0.7, alpha=max(0.25, 1 / np.sqrt(len(arm_fits))))
            kept = [(fit["kept_epoch"], fit["history"][fit["kept_epoch"] - 1][column]) for fit in arm_fits]
            panel.plot(*np.transpose(kept), "o", color=VERMILION, markersize=2.5)
            panel.set(xlabel="Epoch", ylabel=CURVES[column])
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for unused in row[len(recorded[arm]) :]:
            unused.remove()
        row[0].set_title(labeller.name(arm), loc="left")
    stopped = " Any validation scores shown chose that epoch, so they are optimistic." if columns > 1 else ""
    return Drawing(figure, f"One line a fit; the dot is the epoch that was kept.{stopped}")
