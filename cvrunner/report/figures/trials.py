"""The trials of the searches."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import BLUE, GREY, VERMILION, Drawing, legend_below, panels
from cvrunner.report.results import Results

MARKS = {"stopped": ("x", GREY), "finished": ("o", BLUE), "winner": ("D", VERMILION)}
MOST_COLUMNS = 4


@lettered
def trials(results: Results, words: Lettering) -> Drawing:
    """Each arm that has a search shows its own settings."""
    stored = results.of_run.stored
    spaces = {arm: list(stored.search_space_of(arm).items()) for arm in stored.record.trained_arms}
    columns = min(max(map(len, spaces.values())), MOST_COLUMNS)
    rows = [(arm, space[at : at + columns]) for arm, space in spaces.items() for at in range(0, len(space), columns)]
    figure, axes = panels(len(rows), columns, 0.5 + 1.9 * len(rows), sharey="row")
    for row, (arm, settings) in zip(axes, rows, strict=True):
        for panel, (name, (kind, values)) in zip(row, settings, strict=False):
            wide = kind != "uniform" and min(values) > 0 and max(values) >= 30 * min(values)
            _draw_setting(panel, stored.trials[stored.trials["backbone"] == arm], name, wide)
        for unused in row[len(settings) :]:
            unused.remove()
        row[0].set_ylabel("Validation NLL")
        row[0].set_title(words.name(arm), loc="left")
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
