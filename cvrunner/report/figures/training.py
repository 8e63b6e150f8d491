"""Figures of what each fold fitted."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from cvrunner.core.units import unit_numbers
from cvrunner.report.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    MOST_MAGNIFICATIONS,
    ONE_MAGNIFICATION,
    VERMILION,
    Drawing,
    panels,
    short,
)
from cvrunner.report.results import Results

MOST_FOLD_TICKS = 10
CURVES = {
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_macro_f1": "Validation macro-F1",
}


def fold_parameters(results: Results) -> Drawing:
    stored = results.of_run.stored
    backbones, folds = list(stored.record.backbones), stored.record.folds
    names = stored.contrasted_magnifications[:MOST_MAGNIFICATIONS]
    figure, axes = panels(len(backbones), 2 if names else 1, 0.6 + 1.9 * len(backbones))
    x, step = np.arange(len(folds)), -(-len(folds) // MOST_FOLD_TICKS)
    for row, backbone in zip(axes, backbones, strict=True):
        left, right = row[0], row[-1]
        temperatures = stored.temperatures.loc[stored.temperatures["backbone"] == backbone, "temperature"]
        left.axhline(1, color=GREY, linewidth=0.6)
        left.plot(x, temperatures, "o", color="black", markersize=4)
        low, high = min(temperatures.min() / 1.3, 0.45), max(temperatures.max() * 1.3, 2.2)
        left.set(yscale="log", ylim=(low, high), ylabel="Temperature")
        left.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        left.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        left.set_title(short(backbone), loc="left")
        weights = stored.magnification_weights[stored.magnification_weights["backbone"] == backbone]
        for style, name in enumerate(names):
            own, shift = weights.loc[weights["magnification"] == name, "weight"], (style - (len(names) - 1) / 2) * 0.12
            right.plot(x + shift, own, MARKERS[style], color=COLOURS[style], markersize=3.5)
            right.set(ylim=(0, 1.05), ylabel="Magnification weight")
        for panel in row:
            panel.set_xticks(x[::step], [f"{fold.repeat}.{fold.fold}" for fold in folds[::step]])
            panel.set(xlim=(-0.6, len(folds) - 0.4), xlabel="Repeat.fold")
    caption = "Fitted without the fold's held-out patients. A temperature above 1 softens an overconfident backbone."
    if not names:
        return Drawing(figure, f"{caption} {ONE_MAGNIFICATION}")
    figure.legend(axes[0, 1].lines, [short(name, 12) for name in names], loc="outside upper right", ncols=len(names))
    return Drawing(figure, f"{caption} A weight of 0.1 is the floor: that magnification showed little or no skill.")


def attention(results: Results) -> Drawing | str:
    stored = results.of_run.stored
    methods = [name for name in stored.image_predictions if name in stored.record.rules]
    if not methods:
        return "This run has no attention method."
    if not stored.contrasted_magnifications:
        return ONE_MAGNIFICATION
    rows = stored.image_predictions.query("role == 'test'").dropna(subset=methods)
    rows = rows.join(stored.images[["magnification"]].assign(bag=unit_numbers(stored.images)), on="image")
    even = "equal weight for each image"
    rows[even] = 1 / rows.groupby(["repeat", "member", "bag"])["image"].transform("size")
    mass = rows.groupby(["magnification", "repeat", "fold"])[[even, *methods]].sum()
    mass /= mass.groupby(["repeat", "fold"]).transform("sum")
    names = [name for name in stored.magnifications if name in mass.index][: 2 * MOST_MAGNIFICATIONS]
    figure, ((axes,),) = panels(1, 1, 3.0)
    for style, (column, colour) in enumerate(zip(mass, (GREY, *COLOURS), strict=False)):
        shares = mass[column].unstack("magnification", fill_value=0)[names]
        x = np.arange(len(names)) + (style - len(methods) / 2) * 0.25
        axes.bar(x, shares.mean(), 0.23, color=colour, alpha=0.55, hatch=("", "//", "\\\\")[style % 3], label=column)
        axes.plot(np.tile(x, len(shares)), shares.to_numpy().ravel(), ".", color="black", markersize=3)
    axes.set_xticks(range(len(names)), [short(name, 10) for name in names])
    axes.set_ylabel(f"Share of a {results.noun}'s attention")
    figure.legend(loc="outside upper right", ncols=3)
    return Drawing(
        figure,
        "Means over held-out patients; each dot is a fold. Bars that match the grey ones show a network that "
        "prefers no magnification.",
    )


def curves(results: Results) -> Drawing | str:
    stored = results.of_run.stored
    fits = {name: [fit for fit in stored.fits_of(name) if fit["history"]] for name in stored.record.backbones}
    fits = {name: own for name, own in fits.items() if own}
    if not fits:
        frozen = all(arm.frozen for arm in stored.record.arms.values())
        return "The backbones were frozen, so there are no epochs." if frozen else "The fits' histories are missing."
    columns = [name for name in CURVES if name in next(iter(fits.values()))[0]["history"][0]]
    figure, axes = panels(len(fits), len(columns), 2.3 * len(fits), max(3 * len(columns), 5))
    for row, (backbone, own) in zip(axes, fits.items(), strict=True):
        histories = [pd.DataFrame(fit["history"]).set_index("epoch") for fit in own]
        for panel, column in zip(row, columns, strict=True):
            for history in histories:
                panel.plot(history[column], color=BLUE, linewidth=0.8, alpha=max(0.25, 1 / np.sqrt(len(own))))
            kept = [(fit["kept_epoch"], fit["history"][fit["kept_epoch"] - 1][column]) for fit in own]
            panel.plot(*np.transpose(kept), "o", color=VERMILION, markersize=3)
            panel.set(xlabel="Epoch", ylabel=CURVES[column])
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        row[0].set_title(short(backbone), loc="left")
    stopped = " Validation scores chose that epoch, so they are optimistic." if len(columns) > 1 else ""
    return Drawing(figure, f"One line a fit; the dot is the epoch that was kept.{stopped}")
