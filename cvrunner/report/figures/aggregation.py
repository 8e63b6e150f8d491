"""Draws what each fold fitted for aggregation, and each patient's predictions across magnifications."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullLocator

from cvrunner.core.model_ids import SELECTED
from cvrunner.core.units import unit_numbers
from cvrunner.evaluation.image_level import FOLD
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    MARKERS,
    MAX_MAGNIFICATIONS,
    VERMILION,
    WIDTH,
    Drawing,
    label_columns,
    label_outer_axes,
    legend_below,
    subplots,
    wrapped_subplots,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import capitalised

MAX_FOLD_TICKS = 8
MAX_DOTS = 150  # patients in one panel


@with_labeller
def fold_parameters(results: Results, labeller: Labeller) -> Drawing | str:
    stored, noun = results.stored, results.run_results.magnification_noun
    arms, folds = stored.record.trained_arms, stored.record.folds
    if not arms:
        return "No arm of this run has a temperature."
    names = [] if stored.magnification_weights.empty else stored.contrasted_magnifications[:MAX_MAGNIFICATIONS]
    by_site = folds[0].site is not None
    ticks = [labeller.name(fold.site, 12) if fold.site else f"{fold.repeat}.{fold.fold}" for fold in folds]
    figure, axes = subplots(len(arms), 2 if names else 1, 0.7 + 0.5 * by_site + 1.3 * len(arms), sharex=True)
    x, step = np.arange(len(folds)), -(-len(folds) // (MAX_FOLD_TICKS * (3 if by_site else 1)))
    for row, arm in zip(axes, arms, strict=True):
        _draw_temperatures(row[0], stored.temperatures.loc[stored.temperatures["backbone"] == arm, "temperature"])
        row[0].set_title(labeller.name(arm), loc="left")
        for style, name in enumerate(names):
            weights = stored.magnification_weights
            of_arm = weights.loc[(weights["backbone"] == arm) & (weights["magnification"] == name), "weight"]
            shift = (style - (len(names) - 1) / 2) * 0.12
            row[1].plot(x + shift, of_arm, MARKERS[style], color=COLOURS[style], markersize=3)
            row[1].set(ylim=(0, 1.05), ylabel="Weight")
    for panel in axes[-1]:
        panel.set_xticks(x[::step], ticks[::step], rotation=90 if by_site else 0)
        panel.set(xlim=(-0.6, len(folds) - 0.4), xlabel="Held-out site" if by_site else "Repeat.fold")
    caption = "Fitted without the fold's held-out patients. A temperature above 1 softens an overconfident arm."
    if not names:
        return Drawing(figure, caption)
    legend_below(figure, axes[0, 1].lines, [labeller.name(name, 12) for name in names])
    return Drawing(figure, f"{caption} A weight of 0.1 is the floor: that {noun} showed little or no skill.")


def _draw_temperatures(axes: Axes, temperatures: pd.Series) -> None:
    axes.axhline(1, **GUIDE)
    axes.plot(temperatures.to_numpy(), "o", color="black", markersize=3.5)
    low, high = min(temperatures.min() / 1.3, 0.45), max(temperatures.max() * 1.3, 2.2)
    axes.set(yscale="log", ylim=(low, high), ylabel="Temperature")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))


@with_labeller
def attention(results: Results, labeller: Labeller) -> Drawing | str:
    stored, methods = results.stored, results.run_results.attention_methods
    if not methods:
        return "This run has no attention method."
    if not stored.contrasted_magnifications:
        return _one_magnification(results)
    rows = stored.image_predictions.query("role == 'test'").dropna(subset=methods)
    rows = rows.join(stored.images[["magnification"]].assign(unit_number=unit_numbers(stored.images)), on="image")
    even = f"equal weight for each {results.row_noun}"
    rows[even] = 1 / rows.groupby(["repeat", "member", "unit_number"])["image"].transform("size")
    mass = rows.groupby(["magnification", "repeat", "fold"])[[even, *methods]].sum()
    mass /= mass.groupby(["repeat", "fold"]).transform("sum")
    names = [name for name in stored.magnifications if name in mass.index][: 2 * MAX_MAGNIFICATIONS]
    figure, ((axes,),) = subplots(1, 1, 2.8)
    width = 0.8 / mass.shape[1]
    for style, (column, colour) in enumerate(zip(mass, (GREY, *COLOURS), strict=False)):
        shares = mass[column].unstack("magnification", fill_value=0)[names]
        x = np.arange(len(names)) + (style - len(methods) / 2) * width
        axes.bar(x, shares.mean(), 0.92 * width, color=colour, alpha=0.55, hatch=("", "//", "\\\\")[style % 3])
        axes.plot(np.tile(x, len(shares)), shares.to_numpy().ravel(), ".", color="black", markersize=3)
    label_columns(axes, [labeller.name(name, 10) for name in names], WIDTH - 0.7)
    axes.set_ylabel(f"Share of each {results.noun}'s attention")
    legend_below(figure, axes.containers, [even, *(labeller.name(name) for name in methods)])
    return Drawing(
        figure,
        f"Means over held-out {results.noun}s; each dot is a fold. Bars that match the grey ones show a network that "
        f"prefers no {results.run_results.magnification_noun}.",
    )


def _one_magnification(results: Results) -> str:
    return f"Every {results.row_noun} has the same {results.run_results.magnification_noun}, so none are compared."


@with_labeller
def profiles(results: Results, labeller: Labeller) -> Drawing | str:
    run, target = results.run_results, results.target.classification
    if not results.stored.contrasted_magnifications:
        return _one_magnification(results)
    if run.held_out_images.empty:
        return "No arm of this run looks at images."
    rows = run.held_out_images.merge(results.stored.temperatures.query("rank == 'primary'")[FOLD])
    if rows.empty:
        return "The primary arm does not look at images."
    of_true_class = target.of_each_class(target.values(rows, "after"))[np.arange(len(rows)), rows["label"]]
    rows = rows.assign(p=of_true_class, unit_number=unit_numbers(rows))
    means = rows.pivot_table("p", ["label", "unit_number"], "magnification")
    means = means[[name for name in results.stored.magnifications if name in means][: 2 * MAX_MAGNIFICATIONS]]
    classes = means.groupby("label")
    columns = min(len(classes), 2 if len(classes) <= 4 else 3 if len(classes) <= 9 else 4)
    figure, axes = wrapped_subplots(len(classes), 0.85 if len(classes) <= 20 else 0.63, 0.4, columns)
    titles = labeller.class_titles([target.classes[label] for label in classes.groups], classes.size().tolist())
    for panel, (_, class_means), title in zip(axes, classes, titles, strict=True):
        _draw_class(panel, class_means, results.seed)
        label_columns(panel, [labeller.name(name, 10) for name in class_means], WIDTH / columns - 0.5)
        panel.set_title(title)
    label_outer_axes(axes, labeller.text(capitalised(run.magnification_noun), 20), "Probability of\nthe true class")
    selected = results.record.primary in SELECTED
    whose = "each fold's primary arm" if selected else f"the arm {results.names.of(rows['backbone'].iloc[0])}"
    crowded = classes.size().max() > MAX_DOTS
    sample = f" Dots and lines show {MAX_DOTS} of a class at most, drawn at random." if crowded else ""
    return Drawing(
        figure,
        f"The mean calibrated probability from {whose} at each {run.magnification_noun}; higher is better. A dot is a "
        f"held-out {results.noun}, and a grey line joins its dots. Red marks the median and quartiles.{sample}",
    )


def _draw_class(axes: Axes, means: pd.DataFrame, seed: int) -> None:
    """Draws one class's patients. `means` has a row for each patient and a column for each magnification."""
    shown, places = means.sample(min(len(means), MAX_DOTS), random_state=seed).to_numpy(), np.arange(means.shape[1])
    x = places + np.linspace(-0.17, 0.1, len(shown))[:, None]
    lines = [np.column_stack(line)[~np.isnan(line[1])] for line in zip(x, shown, strict=True)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.4, alpha=np.clip(8 / len(shown), 0.1, 0.35)))
    axes.plot(x.ravel(), shown.ravel(), "o", color=BLUE, markersize=2.6, markeredgewidth=0, alpha=0.7)
    low, median, high = means.quantile([0.25, 0.5, 0.75]).to_numpy()
    axes.vlines(places + 0.22, low, high, VERMILION, linewidth=1.6)
    axes.plot(places + 0.22, median, "D", color=VERMILION, markeredgecolor="white", markersize=5.5)
    axes.set(xlim=(-0.45, len(places) - 0.55), ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
