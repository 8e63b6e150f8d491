"""Calibration curves: how often the outcome occurred, against its stated probability."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cvrunner.core.series import Series
from cvrunner.evaluation.clinical.bands import calibration_points
from cvrunner.evaluation.clinical.questions import each_class
from cvrunner.evaluation.metrics import stated_and_observed
from cvrunner.report.figures.chosen_series import leading, over_repeats
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import (
    COLOURS,
    COLUMN,
    MARKERS,
    Drawing,
    label_outer_axes,
    legend_below,
    look,
    panels,
    tiles,
    unit_square,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import number

X_LABEL, Y_LABEL = "Predicted probability", "Observed share"
OF_THE_LIKELIEST = (
    " The probability is that of the likeliest class, and the observed share is how often that was right."
)


def _draw(axes: Axes, truth: np.ndarray, p: np.ndarray, groups: np.ndarray, bins: int, style: int) -> Line2D:
    """A marker's area shows the share of its bin."""
    points, colour = calibration_points(truth.astype(bool), np.atleast_2d(p), groups, bins), COLOURS[style]
    axes.vlines(points["stated"], points["low"], points["high"], colour, linewidth=0.8, alpha=0.45)
    axes.plot(points["stated"], points["observed"], **look(style) | {"linewidth": 0.9})
    sizes = 5 + 50 * points["share"]
    axes.scatter(points["stated"], points["observed"], sizes, colour, marker=MARKERS[style], clip_on=False, zorder=3)
    return Line2D([], [], marker=MARKERS[style], markersize=4, **look(style))


def _how_to_read(results: Results, noun: str) -> str:
    return (
        f"Each marker is one of {results.bins} bins of equal width, its area shows its share of the {noun}s, and its "
        "bar is a 95 % interval by group. On the dotted line, a probability means what it says."
    )


def _line(results: Results, series: Series, name: str, separator: str = ", ") -> str:
    table = results.clinical.calibration_lines
    own = table[(table["backbone"] == series[0]) & (table["method"] == series[1]) & (table["class"] == name)]
    estimates = own.set_index("metric")["estimate"]
    return separator.join(f"{part} {number(estimates[f'calibration_{part}'], 2)}" for part in ("slope", "intercept"))


@lettered
def calibration(results: Results, words: Lettering) -> Drawing:
    data, shown = results.predictions, leading(results)
    questions = [
        own for own in each_class(results.outcome) if results.outcome.is_binary or own.labels[0] in data.labels
    ]
    if results.outcome.is_binary:
        figure, (axes,) = panels(1, 1, 3.3 + 0.27 * len(shown), COLUMN)
    else:
        figure, axes = tiles(len(questions), 1.08, 0.7)
    for panel, question in zip(axes, questions, strict=True):
        truth = question.answers(data.labels)
        unit_square(panel)
        lines = [
            _draw(panel, truth, question.probabilities(data, series), data.groups, results.bins, style)
            for style, series in enumerate(shown)
        ]
    label_outer_axes(list(axes), X_LABEL, Y_LABEL)
    caption = f"Held-out {results.noun}s{over_repeats(results)}. {_how_to_read(results, results.noun)}"
    if not results.outcome.is_binary:
        sizes = [question.answers(data.labels).sum() for question in questions]
        for panel, title in zip(axes, words.class_titles([own.name for own in questions], sizes), strict=True):
            panel.set_title(title)
        legend_below(figure, lines, [words.model(series) for series in shown])
        return Drawing(figure, f"Each class against the rest. {caption}")
    axes[0].set(xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
    names = [f"{words.model(series, most=24)}\n{_line(results, series, questions[0].name)}" for series in shown]
    figure.legend(lines, names, loc="outside lower center")
    return Drawing(figure, f"{caption} A slope below 1 shows probabilities that are too extreme.")


@lettered
def of_patients(results: Results, words: Lettering) -> Drawing:
    data = results.predictions
    figure, axes = tiles(len(results.featured), 1.05, columns=min(len(results.featured), 3))
    for panel, series in zip(axes, results.featured, strict=True):
        stated, observed = zip(
            *(stated_and_observed(p, data.labels, data.outcome) for p in data.values(series)), strict=True
        )
        unit_square(panel)
        _draw(panel, np.array(observed), np.array(stated), data.groups, results.bins, 0)
        panel.set_title(words.series(series, "\n"))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    return Drawing(
        figure,
        f"{_how_to_read(results, results.noun)}{'' if data.outcome.is_binary else OF_THE_LIKELIEST} With few "
        f"{results.noun}s, even a calibrated method strays from the line.",
    )


@lettered
def of_images(results: Results, words: Lettering) -> Drawing | str:
    run, outcome = results.of_run, results.outcome
    if run.held_out_images.empty:
        return "No arm of this run looks at images."
    scored, groups = run.held_out_images.groupby("backbone", sort=False), run.stored.images["group"].factorize()[0]
    figure, axes = tiles(len(scored), 0.9, extra=0.6)
    for panel, (backbone, own) in zip(axes, scored, strict=True):
        unit_square(panel)
        lines = []
        for style, stage in ((1, "before"), (0, "after")):
            stated, observed = stated_and_observed(outcome.values(own, stage), own["label"].to_numpy(), outcome)
            lines.append(_draw(panel, observed, stated, groups[own["image"]], results.bins, style))
        panel.set_title(words.name(backbone, 24))
    label_outer_axes(axes, X_LABEL, Y_LABEL)
    legend_below(figure, lines, ["before calibration", "after calibration"])
    likeliest = "" if outcome.is_binary else OF_THE_LIKELIEST
    return Drawing(figure, f"Held-out {run.row_noun}s. {_how_to_read(results, run.row_noun)}{likeliest}")
