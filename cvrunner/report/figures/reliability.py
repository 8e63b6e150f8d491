"""Calibration curves: how often the outcome occurred, against its stated probability."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.bands import bins_of_equal_size, calibration_points
from cvrunner.evaluation.clinical.questions import each_class
from cvrunner.evaluation.metrics import bin_of, stated_and_observed
from cvrunner.report.figures.chosen_series import leading, over_repeats
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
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
from cvrunner.report.wording import number

GROUPS_A_BIN = 15
BARS = "Bars are 95 % intervals by group. On the dotted line, a probability means what it says."
X_LABEL, Y_LABEL = "Predicted probability", "Observed share"
OF_THE_LIKELIEST = (
    " The probability is that of the likeliest class, and the observed share is how often that was right."
)


def _draw(axes: Axes, points: pd.DataFrame, style: int) -> Line2D:
    """A marker's area shows the share of its bin."""
    colour, sizes = COLOURS[style], 5 + 50 * points["share"]
    axes.vlines(points["stated"], points["low"], points["high"], colour, linewidth=0.8, alpha=0.45)
    axes.plot(points["stated"], points["observed"], **summary(style))
    axes.scatter(points["stated"], points["observed"], sizes, colour, marker=MARKERS[style], clip_on=False, zorder=3)
    return Line2D([], [], marker=MARKERS[style], markersize=4, **summary(style))


def _as_for_ece(results: Results, repeats: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """The points that the calibration error sums over. `repeats` is (repeats, rows, width)."""
    stated, observed = np.stack([stated_and_observed(p, labels, results.target) for p in repeats], axis=1)
    return calibration_points(observed == 1, stated, groups, bin_of(stated, results.bins))


def _bins_of_ece(results: Results, noun: str) -> str:
    return (
        f"Each marker is one of the {results.bins} bins of equal width that ECE uses, and its area shows its share of "
        f"the {noun}s.{'' if results.target.is_binary else OF_THE_LIKELIEST} {BARS}"
    )


def _line(results: Results, series: ModelId, name: str) -> str:
    table = results.clinical.calibration_lines
    own = table[(table["backbone"] == series[0]) & (table["method"] == series[1]) & (table["class"] == name)]
    estimates = own.set_index("metric")["estimate"]
    return ", ".join(f"{part} {number(estimates[f'calibration_{part}'], 2)}" for part in ("slope", "intercept"))


@lettered
def calibration(results: Results, words: Lettering) -> Drawing:
    data, shown, binary = results.predictions, leading(results), results.target.is_binary
    questions = [own for own in each_class(results.target) if binary or own.labels[0] in data.labels]
    bins = int(np.clip(data.group_count // GROUPS_A_BIN, 3, 10 if binary else 6))
    if binary:
        figure, (axes,) = panels(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    else:
        figure, axes = tiles(len(questions), 0.95 if len(questions) <= 6 else 1.08, 0.7)
    for panel, question in zip(axes, questions, strict=True):
        each = (question.probabilities(data, series) for series in shown)
        truth = question.answers(data.labels)
        curves = [calibration_points(truth, p, data.groups, bins_of_equal_size(p, bins)) for p in each]
        lines = [_draw(panel, points, style) for style, points in enumerate(curves)]
        highest = pd.concat(curves)[["stated", "high"]].max(axis=None)
        unit_square(panel, 6 if binary else 3, next((end for end in (0.1, 0.2, 0.5) if highest <= end), 1))
    label_outer_axes(list(axes), X_LABEL if len(questions) <= 16 else "Predicted", Y_LABEL)
    caption = (
        f"Held-out {results.noun}s{over_repeats(results)}, sorted by their probability into up to {bins} bins of "
        f"equal size. {BARS}"
    )
    if binary:
        names = [f"{words.model(series, most=24)}\n{_line(results, series, questions[0].name)}" for series in shown]
        figure.legend(lines, names, loc="outside lower center")
        return Drawing(figure, f"{caption} Probabilities are too extreme at a slope below 1, and too timid above it.")
    sizes = [question.answers(data.labels).sum() for question in questions]
    for panel, title in zip(axes, words.class_titles([own.name for own in questions], sizes), strict=True):
        panel.set_title(title)
    legend_below(figure, lines, [words.model(series) for series in shown])
    return Drawing(figure, f"Each class against the rest; the panels' scales can differ. {caption}")


@lettered
def of_patients(results: Results, words: Lettering) -> Drawing:
    data = results.predictions
    figure, axes = tiles(len(results.featured), 1.05, columns=min(len(results.featured), 3))
    for panel, series in zip(axes, results.featured, strict=True):
        unit_square(panel)
        _draw(panel, _as_for_ece(results, data.values(series), data.labels, data.groups), 0)
        panel.set_title(words.series(series, "\n"))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    few = f"With few {results.noun}s, even a calibrated method strays from the line."
    return Drawing(figure, f"{_bins_of_ece(results, results.noun)} {few}")


@lettered
def of_images(results: Results, words: Lettering) -> Drawing | str:
    run = results.of_run
    if run.held_out_images.empty:
        return "No arm of this run looks at images."
    scored, groups = run.held_out_images.groupby("backbone", sort=False), run.stored.images["group"].factorize()[0]
    figure, axes = tiles(len(scored), 0.9, extra=0.6)
    for panel, (backbone, own) in zip(axes, scored, strict=True):
        unit_square(panel)
        lines = []
        for style, stage in ((1, "before"), (0, "after")):
            p = results.target.values(own, stage)[None]
            lines.append(_draw(panel, _as_for_ece(results, p, own["label"].to_numpy(), groups[own["image"]]), style))
        panel.set_title(words.name(backbone, 24))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    legend_below(figure, lines, ["before calibration", "after calibration"])
    return Drawing(figure, f"Held-out {run.row_noun}s. {_bins_of_ece(results, run.row_noun)}")
