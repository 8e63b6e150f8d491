"""Forest plots: a row a result, under headings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvrunner.report.figures.style import BLUE, ROW, label_rows, panels

MOST_ROWS = 45  # fill a page


@dataclass(frozen=True)
class Row:
    """Without intervals, it is a heading."""

    label: str
    intervals: Sequence[Sequence[float]] = ()  # for each panel: estimate, low and high
    text: str = ""  # stands to the right of the first panel
    colour: str = BLUE
    marker: str = "o"
    hollow: bool = False
    italic: bool = False  # of a heading under another


def forest_plot(rows: Sequence[Row], titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """A panel a title."""
    figure, (axes,) = panels(1, len(titles), 0.9 + ROW * len(rows), gridspec_kw={"wspace": 0.07})
    for y, row in enumerate(rows):
        for panel, (estimate, low, high) in zip(axes, row.intervals, strict=False):
            panel.plot([low, high], [y, y], color=row.colour, linewidth=1, solid_capstyle="butt")
            fill = "white" if row.hollow else row.colour
            panel.plot(estimate, y, row.marker, color=row.colour, markerfacecolor=fill, markersize=4.5)
        if row.text:
            place = axes[0].get_yaxis_transform()
            axes[0].annotate(
                row.text, (1, y), (6, 0), place, "offset points", va="center", size=7, annotation_clip=False
            )
    for panel, title in zip(axes, titles, strict=True):
        panel.set(yticks=[], ylim=(len(rows) - 0.5, -0.5), xlabel=title)
        panel.spines["left"].set_visible(False)
        panel.locator_params(axis="x", nbins=4 if len(titles) == 1 else 3)
        for y in np.flatnonzero([bool(row.intervals) for row in rows])[::2]:
            panel.axhspan(y - 0.5, y + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    label_rows(axes[0], [row.label for row in rows])
    for label, row in zip(axes[0].get_yticklabels(), rows, strict=True):
        if not row.intervals:
            label.set(**{"fontstyle": "italic", "color": "#555555"} if row.italic else {"fontweight": "bold"})
    return figure, list(axes)
