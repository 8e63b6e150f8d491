"""The trials of the searches."""

from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from cvrunner.report.figures.style import BLUE, GREY, VERMILION, Drawing, panels, short
from cvrunner.report.results import Results

MARKS = {"stopped": ("x", GREY), "finished": ("o", BLUE), "winner": ("D", VERMILION)}


def trials(results: Results) -> Drawing:
    stored = results.of_run.stored
    table, space = stored.trials, stored.search_space
    backbones = list(stored.record.backbones)
    figure, axes = panels(len(backbones), len(space), 0.4 + 2.4 * len(backbones), max(3 * len(space), 5), sharey="row")
    for row, backbone in zip(axes, backbones, strict=True):
        own = table[table["backbone"] == backbone]
        for panel, (name, (kind, values)) in zip(row, space.items(), strict=True):
            for state, (marker, colour) in MARKS.items():
                shown = own[own["state"].mask(own["winner"], "winner") == state]
                panel.plot(shown[name], shown["nll"], marker, color=colour, markersize=4, alpha=0.75)
            panel.set_xlabel(name)
            if kind != "uniform" and min(values) > 0 and max(values) >= 30 * min(values):
                panel.set_xscale("log")
                panel.xaxis.set(major_locator=LogLocator(numticks=5), minor_locator=NullLocator())
            else:
                panel.xaxis.set_major_locator(MaxNLocator(4))
            panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        row[0].set_ylabel("Validation patient NLL")
        row[0].set_title(short(backbone), loc="left")
    handles = [Line2D([], [], marker=marker, color=colour, linestyle="") for marker, colour in MARKS.values()]
    figure.legend(handles, list(MARKS), loc="outside upper right", ncols=len(MARKS))
    return Drawing(
        figure,
        "One mark a trial of a fold, at its last score. Each fold has other validation patients, so scores compare "
        "within a fold; and the search chose by them, so they are optimistic. trials.csv lists them all.",
    )
