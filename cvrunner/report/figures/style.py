"""What the figures share: colours, sizes and labels."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvrunner.evaluation.metrics import bin_of

# Okabe and Ito's palette, which colour-blind readers can tell apart. Shapes and dashes repeat what colour says.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#777777"
MARKERS = "osD^vP"
DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
WIDTH, ROW = 9.0, 0.19  # inches
MOST_MAGNIFICATIONS = 6
ONE_MAGNIFICATION = "The cohort has no magnifications to compare."
DPI = 150

STYLE: Any = {
    "text.parse_math": False,  # a patient called $a_b$ stays text
    "font.size": 8.5,
    "axes.titlesize": 9,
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
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def figure_files(stem: str, figure: Figure) -> dict[str, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI)
    figure.set_layout_engine("none")  # laid out once, for both files
    figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return {f"{stem}.png": png.getvalue(), f"{stem}.pdf": pdf.getvalue()}


def panels(rows: int, columns: int, height: float, width: float = WIDTH, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def tiles(count: int, height: float) -> tuple[Figure, list[Axes]]:
    """`count` panels, at most three a row."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure, axes = panels(rows, columns, rows * height, WIDTH * max(columns, 1.3) / 3)
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def short(text: object, most: int = 28) -> str:
    """One line; the start and the end, where names tend to differ."""
    line = " ".join(str(text).split()).replace("_patch4_window7_224", "")  # the study's Swin
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"


def series_label(series: tuple[str, str], separator: str = " / ") -> str:
    return separator.join(short(part) for part in series if part)


def label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def draw_reliability(axes: Axes, p: np.ndarray, labels: np.ndarray, bins: int, style: int, name: str = "") -> None:
    """A marker's area shows the share of its bin."""
    index = bin_of(p, bins)
    counts = np.bincount(index)
    x, y = (np.bincount(index, values)[counts > 0] / counts[counts > 0] for values in (p, labels))
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    axes.plot(x, y, color=COLOURS[style], linestyle=DASHES[style], linewidth=1, label=name)
    axes.scatter(x, y, 8 + 160 * counts[counts > 0] / len(p), COLOURS[style], marker=MARKERS[style], clip_on=False)
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xlabel="Mean probability", ylabel="Positive fraction")
