"""Holds what the figures share: colours, sizes, layouts and file formats."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. Shapes and dashes repeat what colour says.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BLUE, VERMILION, GREEN = COLOURS[:3]
GREY = "#777777"
MARKERS = "osD^vP"
DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
# These are in inches. A journal's page has two columns, and a figure fills one or both.
COLUMN, WIDTH, ROW = 3.5, 7.0, 0.17
DPI = 300
MAX_PROCESSES, LEAST_FOR_PROCESSES = 4, 8  # a process takes as long to start as a few figures do
MAX_MAGNIFICATIONS = 6
MAX_BANDED_CURVES = 3  # more could not be told apart
GUIDE: Any = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}

STYLE: Any = {
    "text.parse_math": False,  # a patient called $a_b$ stays text
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.labelsize": 8,
    "figure.labelsize": 8,
    "figure.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def figure_names(*stems: str) -> list[str]:
    return [f"{stem}.{suffix}" for stem in stems for suffix in ("png", "pdf")]


@dataclass(frozen=True)
class Drawing:
    figure: Figure
    caption: str


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]):
        yield


def figure_files(stem: str, figure: Figure) -> dict[str, bytes]:
    """Returns the PNG and the PDF. A figure of one column gets twice the resolution, to be 2,100 pixels wide too."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # laid out once, for both files
    figure.savefig(png, format="png", dpi=2 * DPI if figure.get_figwidth() == COLUMN else DPI)
    return {f"{stem}.png": png.getvalue(), f"{stem}.pdf": pdf.getvalue()}


def files_of_each(figures: Mapping[str, Figure]) -> list[dict[str, bytes]]:
    """Returns the `figure_files` of each figure, by its stem. Several processes share the work, as it holds the GIL."""
    processes = min(joblib.cpu_count(), MAX_PROCESSES) if len(figures) >= LEAST_FOR_PROCESSES else 1
    return joblib.Parallel(processes, max_nbytes=None)(joblib.delayed(_styled_files)(*each) for each in figures.items())


def _styled_files(stem: str, figure: Figure) -> dict[str, bytes]:
    with styled():
        return figure_files(stem, figure)


def subplots(rows: int, columns: int, height: float, width: float = WIDTH, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def wrapped_subplots(
    count: int, shape: float = 1, extra: float = 0.3, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """Returns a figure of `count` panels, wrapped into rows.

    `shape` is a panel's height over its width, and `extra` is room for text, in inches.
    """
    columns = columns or (count if count <= 4 else 3 if count in (5, 6, 9) else 4 if count <= 16 else 6)
    rows = -(-count // columns)
    figure, axes = subplots(rows, columns, extra + rows * shape * WIDTH / max(columns, 2))
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def line_style(style: int) -> dict[str, Any]:
    """Returns the colour and the dashes of the line at this position in a figure."""
    return {"color": COLOURS[style], "linestyle": DASHES[style], "linewidth": 1.2}


def draw_band(axes: Axes, x: Any, low: Any, high: Any, style: int) -> None:
    """Shades the interval around the line at this position in a figure. The first band is the darkest."""
    axes.fill_between(x, low, high, color=COLOURS[style], alpha=0.1 if style else 0.18, linewidth=0)


def unit_square(axes: Axes, ticks: int = 3, end: float = 1) -> None:
    """Sets the axes up for two shares against each other, and draws the diagonal."""
    axes.plot([0, end], [0, end], **GUIDE)
    limits, marks = (-0.03 * end, 1.03 * end), np.linspace(0, end, ticks)
    axes.set(xlim=limits, ylim=limits, xticks=marks, yticks=marks)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def label_columns(axes: Axes, labels: Sequence[str], inches: float) -> None:
    """Labels the x axis, upright where the labels would not fit side by side in so many inches."""
    crowded = 0.07 * (max(map(len, labels)) + 1) * len(labels) > inches
    axes.set_xticks(range(len(labels)), labels, rotation=90 if crowded else 0)


def legend_below(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Adds a legend under the figure, in as many columns as fit."""
    columns = int(figure.get_figwidth() / (0.55 + 0.062 * max(map(len, names))))
    figure.legend(handles, names, loc="outside lower center", ncols=max(columns, 1))


def label_outer_axes(axes: Sequence[Axes], x: str, y: str) -> None:
    """Labels x under each panel that has none below it, and y beside the first panel of each row."""
    columns = sum(panel.get_subplotspec().is_first_row() for panel in axes)  # type: ignore[union-attr]
    for panel in axes[-columns:]:
        panel.set_xlabel(x)
    for panel in axes[::columns]:
        panel.set_ylabel(y)
