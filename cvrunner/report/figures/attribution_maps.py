"""Draws the figures of `cvrunner explain`: a bag's tiles, and an image's class activation map."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import CenteredNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image

from cvrunner.report.figures.style import BLUE, WIDTH, subplots

PANEL, DPI = 3.2, 220  # inches, and pixels to the inch
OPACITY = 0.6
GALLERY_TILES = 8
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True)
class Background:
    """This picture lies under a heatmap, and may have been made smaller."""

    picture: Image.Image
    size: tuple[float, float]  # the width and height that it covers, in the unit of what is drawn over it


@dataclass(frozen=True)
class Heatmap:
    title: str
    scale: str  # what the colours mean
    values: np.ndarray
    colours: str
    norm: Normalize


def attention_heatmap(attention: np.ndarray, instances: int = 0) -> Heatmap:
    """Returns the heatmap of a bag's attention, or of its part of that of so many merged `instances`."""
    shares = attention * (instances or len(attention))
    # Up to 2 at least, so that nearly even attention does not look like a finding.
    return Heatmap("Attention", "times an even share", shares, "viridis", PowerNorm(0.5, 0, max(shares.max(), 2)))


def evidence_heatmap(evidence: np.ndarray, name: str, logit: str = "logit") -> Heatmap:
    most = float(np.abs(evidence).max()) or 1
    return Heatmap(f"Evidence for {name}", f"part of the {logit}", evidence, "RdBu_r", CenteredNorm(0, most))


def draw_tiles(
    title: str,
    heatmaps: list[Heatmap],
    corners: np.ndarray,
    side: float,
    slide: Background | None,
    microns: float | None = None,
) -> Figure:
    """Draws each tile in its place. One unit of the corners is so many `microns`, if that is known."""
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0) + side
    if slide:
        left, top, right, bottom = min(left, 0), min(top, 0), max(right, slide.size[0]), max(bottom, slide.size[1])
    figure, axes = _canvas(title, len(heatmaps), (bottom - top) / (right - left), slide)
    for heatmap, panel in zip(heatmaps, axes, strict=True):
        tiles = PolyCollection(
            corners[:, None] + side * SQUARE, array=heatmap.values, cmap=heatmap.colours, norm=heatmap.norm
        )
        tiles.set(alpha=OPACITY if slide else 1, linewidth=0, antialiased=False)
        panel.add_collection(tiles)
        panel.set(title=heatmap.title, xlim=(left, right), ylim=(bottom, top), aspect="equal")
        figure.colorbar(tiles, ax=panel, location="bottom", shrink=0.7, label=heatmap.scale)
    _add_scale_bar(figure.axes[0], right - left, microns)
    return figure


def draw_gallery(
    title: str, rows: dict[str, list[tuple[Image.Image, str]]], side: float, microns: float | None
) -> Figure:
    """Draws a row of captioned tiles under each heading. `side` is a tile's, in units of so many `microns`."""
    figure = Figure((WIDTH, 0.5 + 1.35 * len(rows)), layout="constrained")
    figure.suptitle(title)
    for part, (heading, tiles) in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows.items(), strict=True):
        part.suptitle(heading, weight="bold")
        for panel, tile in zip_longest(part.subplots(1, GALLERY_TILES), tiles):
            panel.set_axis_off()
            if tile:
                panel.imshow(tile[0], extent=(0, side, side, 0))
                panel.set_title(tile[1], size=6.5)
    _add_scale_bar(figure.axes[0], 2 * side, microns)
    return figure


def _add_scale_bar(axes: Axes, width: float, microns: float | None) -> None:
    """Adds a bar of a round length, of at most a quarter of `width`. Without a scale, it counts the slide's pixels."""
    most = width * (microns or 1) / 4
    power = 10.0 ** np.floor(np.log10(most))
    length = max(step * power for step in (1, 2, 5) if step * power <= most)
    text = f"{length:,.0f} pixels" if not microns else f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    bar = AnchoredSizeBar(
        axes.transData, length / (microns or 1), text, "lower right", pad=0.2, size_vertical=width / 150
    )
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)


def draw_instances(title: str, heatmaps: list[Heatmap]) -> Figure:
    """Draws the values of a bag that has no coordinates, in the order of its file."""
    figure, axes = subplots(len(heatmaps), 1, 0.6 + 2 * len(heatmaps), sharex=True)
    figure.suptitle(title)
    for heatmap, panel in zip(heatmaps, axes[:, 0], strict=True):
        panel.plot(heatmap.values, ".", color=BLUE)
        panel.set(title=heatmap.title, ylabel=heatmap.scale)
    axes[-1, 0].set_xlabel("Instance, in the order of its file")
    return figure


def draw_map(title: str, heatmap: Heatmap, extent: tuple[float, float, float, float], image: Background) -> Figure:
    figure, (axes,) = _canvas(title, 1, max(image.size[1], extent[2] - extent[3]) / image.size[0], image)
    shown = axes.imshow(
        heatmap.values, heatmap.colours, heatmap.norm, interpolation="bilinear", alpha=OPACITY, extent=extent
    )
    # The map reaches past an image that was padded, and evidence in the padding must show.
    (left, right, bottom, top), (width, height) = extent, image.size
    limits = {"xlim": (min(left, 0), max(right, width)), "ylim": (max(bottom, height), min(top, 0))}
    axes.set(title=f"{heatmap.title}, in the area that was scored", **limits)
    figure.colorbar(shown, ax=axes, location="bottom", shrink=0.7, label=heatmap.scale)
    return figure


def _canvas(title: str, heatmaps: int, aspect: float, background: Background | None) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its panels for the heatmaps. A background lies under each, and fills a first panel."""
    count = heatmaps + bool(background)
    figure, (axes,) = subplots(1, count, 1.4 + PANEL * min(max(aspect, 0.4), 1.6), PANEL * max(count, 1.6))
    figure.suptitle(title)
    for panel in axes:
        panel.set_axis_off()
        panel.set_anchor("S")  # as a colour bar leaves the others
        if background:
            picture = background.picture if panel is axes[0] else background.picture.convert("L").convert("RGB")
            panel.imshow(picture, extent=(0, background.size[0], background.size[1], 0))
    return figure, list(axes[-heatmaps:])
