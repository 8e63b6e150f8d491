"""Figures of what each fold fitted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from cvrunner.core.units import unit_numbers
from cvrunner.report.arm_text import trains_in_epochs
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.profiles import one_magnification
from cvrunner.report.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    MARKERS,
    MOST_MAGNIFICATIONS,
    VERMILION,
    WIDTH,
    Drawing,
    label_columns,
    legend_below,
    panels,
)
from cvrunner.report.results import Results

MOST_FOLD_TICKS = 8
CURVES = {
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_macro_f1": "Validation macro-F1",
}


@lettered
def fold_parameters(results: Results, words: Lettering) -> Drawing | str:
    stored, noun = results.of_run.stored, results.of_run.magnification_noun
    arms, folds = stored.record.trained_arms, stored.record.folds
    if not arms:
        return "No arm of this run has a temperature."
    names = [] if stored.magnification_weights.empty else stored.contrasted_magnifications[:MOST_MAGNIFICATIONS]
    by_site = folds[0].site is not None
    ticks = [words.name(fold.site, 12) if fold.site else f"{fold.repeat}.{fold.fold}" for fold in folds]
    figure, axes = panels(len(arms), 2 if names else 1, 0.7 + 0.5 * by_site + 1.3 * len(arms), sharex=True)
    x, step = np.arange(len(folds)), -(-len(folds) // (MOST_FOLD_TICKS * (3 if by_site else 1)))
    for row, arm in zip(axes, arms, strict=True):
        _draw_temperatures(row[0], stored.temperatures.loc[stored.temperatures["backbone"] == arm, "temperature"])
        row[0].set_title(words.name(arm), loc="left")
        for style, name in enumerate(names):
            weights = stored.magnification_weights
            own = weights.loc[(weights["backbone"] == arm) & (weights["magnification"] == name), "weight"]
            shift = (style - (len(names) - 1) / 2) * 0.12
            row[1].plot(x + shift, own, MARKERS[style], color=COLOURS[style], markersize=3)
            row[1].set(ylim=(0, 1.05), ylabel="Weight")
    for panel in axes[-1]:
        panel.set_xticks(x[::step], ticks[::step], rotation=90 if by_site else 0)
        panel.set(xlim=(-0.6, len(folds) - 0.4), xlabel="Held-out site" if by_site else "Repeat.fold")
    caption = "Fitted without the fold's held-out patients. A temperature above 1 softens an overconfident arm."
    if not names:
        return Drawing(figure, caption)
    legend_below(figure, axes[0, 1].lines, [words.name(name, 12) for name in names])
    return Drawing(figure, f"{caption} A weight of 0.1 is the floor: that {noun} showed little or no skill.")


def _draw_temperatures(axes: Axes, temperatures: pd.Series) -> None:
    axes.axhline(1, **GUIDE)
    axes.plot(temperatures.to_numpy(), "o", color="black", markersize=3.5)
    low, high = min(temperatures.min() / 1.3, 0.45), max(temperatures.max() * 1.3, 2.2)
    axes.set(yscale="log", ylim=(low, high), ylabel="Temperature")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))


@lettered
def attention(results: Results, words: Lettering) -> Drawing | str:
    stored = results.of_run.stored
    methods = [name for name in stored.image_predictions if name in stored.record.rules]
    if not methods:
        return "This run has no attention method."
    if not stored.contrasted_magnifications:
        return one_magnification(results)
    rows = stored.image_predictions.query("role == 'test'").dropna(subset=methods)
    rows = rows.join(stored.images[["magnification"]].assign(bag=unit_numbers(stored.images)), on="image")
    even = f"equal weight for each {results.of_run.row_noun}"
    rows[even] = 1 / rows.groupby(["repeat", "member", "bag"])["image"].transform("size")
    mass = rows.groupby(["magnification", "repeat", "fold"])[[even, *methods]].sum()
    mass /= mass.groupby(["repeat", "fold"]).transform("sum")
    names = [name for name in stored.magnifications if name in mass.index][: 2 * MOST_MAGNIFICATIONS]
    figure, ((axes,),) = panels(1, 1, 2.8)
    width = 0.8 / mass.shape[1]
    for style, (column, colour) in enumerate(zip(mass, (GREY, *COLOURS), strict=False)):
        shares = mass[column].unstack("magnification", fill_value=0)[names]
        x = np.arange(len(names)) + (style - len(methods) / 2) * width
        axes.bar(x, shares.mean(), 0.92 * width, color=colour, alpha=0.55, hatch=("", "//", "\\\\")[style % 3])
        axes.plot(np.tile(x, len(shares)), shares.to_numpy().ravel(), ".", color="black", markersize=3)
    label_columns(axes, [words.name(name, 10) for name in names], WIDTH - 0.7)
    axes.set_ylabel(f"Share of a {results.noun}'s attention")
    legend_below(figure, axes.containers, [even, *(words.name(name) for name in methods)])
    return Drawing(
        figure,
        f"Means over held-out {results.noun}s; each dot is a fold. Bars that match the grey ones show a network that "
        f"prefers no {results.of_run.magnification_noun}.",
    )


@lettered
def curves(results: Results, words: Lettering) -> Drawing | str:
    """Each arm has the curves that its own learner recorded."""
    stored = results.of_run.stored
    fits = {name: [fit for fit in stored.fits_of(name) if fit["history"]] for name in stored.record.trained_arms}
    fits = {name: own for name, own in fits.items() if own}
    if not fits:
        expected = any(trains_in_epochs(results, name) for name in stored.record.trained_arms)
        return "The fits' histories are missing." if expected else "No arm was trained in epochs."
    recorded = {arm: [name for name in CURVES if name in own[0]["history"][0]] for arm, own in fits.items()}
    columns = max(map(len, recorded.values()))
    figure, axes = panels(len(fits), columns, 0.2 + 1.8 * len(fits))
    for row, (arm, own) in zip(axes, fits.items(), strict=True):
        histories = [pd.DataFrame(fit["history"]).set_index("epoch") for fit in own]
        for panel, column in zip(row, recorded[arm], strict=False):
            for history in histories:
                panel.plot(history[column], color=BLUE, linewidth=0.7, alpha=max(0.25, 1 / np.sqrt(len(own))))
            kept = [(fit["kept_epoch"], fit["history"][fit["kept_epoch"] - 1][column]) for fit in own]
            panel.plot(*np.transpose(kept), "o", color=VERMILION, markersize=2.5)
            panel.set(xlabel="Epoch", ylabel=CURVES[column])
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for unused in row[len(recorded[arm]) :]:
            unused.remove()
        row[0].set_title(words.name(arm), loc="left")
    stopped = " Validation scores chose that epoch, so they are optimistic." if columns > 1 else ""
    return Drawing(figure, f"One line a fit; the dot is the epoch that was kept.{stopped}")
