"""Each patient's predictions across magnifications."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from cvrunner.core.units import unit_numbers
from cvrunner.evaluation.image_level import FOLD
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import (
    BLUE,
    GREY,
    MOST_MAGNIFICATIONS,
    VERMILION,
    WIDTH,
    Drawing,
    label_columns,
    label_outer_axes,
    tiles,
)
from cvrunner.report.results import Results

MOST_DOTS = 150  # patients a panel


def one_magnification(results: Results) -> str:
    return f"Every {results.of_run.row_noun} has the same {results.of_run.magnification_noun}, so none are compared."


@lettered
def profiles(results: Results, words: Lettering) -> Drawing | str:
    run, target = results.of_run, results.target
    if not run.stored.contrasted_magnifications:
        return one_magnification(results)
    if run.held_out_images.empty:
        return "No arm of this run looks at images."
    rows = run.held_out_images.merge(run.stored.temperatures.query("rank == 'primary'")[FOLD])
    if rows.empty:
        return "The primary arm does not look at images."
    of_the_truth = target.of_each_class(target.values(rows, "after"))[np.arange(len(rows)), rows["label"]]
    rows = rows.assign(p=of_the_truth, who=unit_numbers(rows))
    means = rows.pivot_table("p", ["label", "who"], "magnification")
    means = means[[name for name in run.stored.magnifications if name in means][: 2 * MOST_MAGNIFICATIONS]]
    classes = means.groupby("label")
    columns = min(len(classes), 2 if len(classes) <= 4 else 3 if len(classes) <= 9 else 4)
    figure, axes = tiles(len(classes), 0.85 if len(classes) <= 20 else 0.63, 0.4, columns)
    titles = words.class_titles([target.classes[label] for label in classes.groups], classes.size().tolist())
    for panel, (_, own), title in zip(axes, classes, titles, strict=True):
        _draw_class(panel, own, results.seed)
        label_columns(panel, [words.name(name, 10) for name in own], WIDTH / columns - 0.5)
        panel.set_title(title)
    label_outer_axes(axes, words.text(run.magnification_noun.capitalize(), 20), "Probability of\nthe true class")
    crowded = classes.size().max() > MOST_DOTS
    sample = f" Dots and lines show {MOST_DOTS} of a class at most, drawn at random." if crowded else ""
    return Drawing(
        figure,
        f"The primary arm's mean calibrated probability at each {run.magnification_noun}; higher is better. A dot is a "
        f"held-out {results.noun}, and a grey line joins its dots. Red marks the median and quartiles.{sample}",
    )


def _draw_class(axes: Axes, means: pd.DataFrame, seed: int) -> None:
    """`means` has a row a patient and a column a magnification."""
    shown, places = means.sample(min(len(means), MOST_DOTS), random_state=seed).to_numpy(), np.arange(means.shape[1])
    x = places + np.linspace(-0.17, 0.1, len(shown))[:, None]
    lines = [np.column_stack(own)[~np.isnan(own[1])] for own in zip(x, shown, strict=True)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.4, alpha=np.clip(8 / len(shown), 0.1, 0.35)))
    axes.plot(x.ravel(), shown.ravel(), "o", color=BLUE, markersize=2.6, markeredgewidth=0, alpha=0.7)
    low, median, high = means.quantile([0.25, 0.5, 0.75]).to_numpy()
    axes.vlines(places + 0.22, low, high, VERMILION, linewidth=1.6)
    axes.plot(places + 0.22, median, "D", color=VERMILION, markeredgecolor="white", markersize=5.5)
    axes.set(xlim=(-0.45, len(places) - 0.55), ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
