"""Draws slices of scans as a radiologist sees them: those that a model relied on, and each scan under its mask."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from cvrunner.core.slices import SIDES, ShownSlice
from cvrunner.report.figures.attribution_maps import Heatmap
from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.style import BLUE, VERMILION, WIDTH

MAX_SLICES, MAX_CHANNELS = 5, 4
SHEET_COLUMNS, SCANS_PER_SHEET = 6, 48
OUTLINE = "#F0E442"
# A map of voxels is smoothed over this share of its side, since single gradients are noisy.
SMOOTHING = 1 / 40


def draw_scan(title: str, slices: Sequence[ShownSlice], table: pd.DataFrame, heat: Heatmap) -> Figure:
    """Draws the slices with the most attention, or else with the largest evidence, above the values of all."""
    weights = table["attention"] if "attention" in table else table["evidence"].abs()
    shown, channels = sorted(weights.nlargest(MAX_SLICES).index), min(len(slices[0].channels), MAX_CHANNELS)
    has_maps, profiles = (
        heat.values.ndim == 3,
        table.columns.intersection(["attention", "evidence"]) if len(slices) > 3 else [],
    )
    rows, side = channels + has_maps, WIDTH / max(len(shown), 3)
    heights = [side * rows + 0.3 + 0.5 * has_maps, *[1.2] * len(profiles)]
    figure, words = Figure((WIDTH, sum(heights) + 0.5), layout="constrained"), Labeller()
    figure.suptitle(title)
    top, *below = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    panels = top.subplots(rows, len(shown), squeeze=False)
    for column, position in enumerate(shown):
        each = slices[position]
        for row in range(rows):
            draw_slice(panels[row, column], each, row % channels)
        panels[0, column].set_title(f"{each.plane} slice {each.number}" if each.number else "outside the scan")
    for panel, name in zip(panels[:, 0], slices[0].channels, strict=False):
        panel.set_ylabel(words.text(name, 24))
    if has_maps:
        maps = gaussian_filter(heat.values[shown], (0, *SMOOTHING * np.array(heat.values.shape[1:])))
        most = float(np.abs(maps).max()) or 1
        for panel, values in zip(panels[-1], maps, strict=True):
            extent = panel.images[0].get_extent()
            drawn = panel.imshow(
                values, heat.colours, CenteredNorm(0, most), alpha=0.8 * np.sqrt(np.abs(values) / most), extent=extent
            )
        panels[-1, 0].set_ylabel("evidence")
        top.colorbar(drawn, ax=panels[-1], location="bottom", shrink=0.5, label=f"{heat.title}: {heat.scale}")
    for part, name in zip(below, profiles, strict=True):
        axes, known = part.subplots(), table.dropna(subset="slice")
        colours = np.where(known.index.isin(shown), VERMILION, BLUE)
        axes.bar(known["slice"].astype(int), known[name], color=colours)
        axes.set(
            ylabel="Attention" if name == "attention" else heat.title, xlabel=f"{slices[0].plane.capitalize()} slice"
        )
    return figure


def draw_slice(axes: Axes, shown: ShownSlice, channel: int = 0) -> None:
    """Draws one channel to scale, with the outline of any mask, and a letter for each of the patient's sides."""
    height, width = np.multiply(shown.values.shape[1:], shown.pixel_size[::-1])
    extent = (0, width, height, 0)
    axes.imshow(shown.values[channel], "gray", vmin=0, vmax=1, extent=extent)
    if shown.mask is not None and shown.mask.any():
        axes.contour(shown.mask, [0.5], colors=OUTLINE, linewidths=0.5, extent=extent, origin="upper")
    places = (0.04, 0.5), (0.96, 0.5), (0.5, 0.95), (0.5, 0.05)
    for letter, place in zip(SIDES[shown.plane], places, strict=True):
        axes.text(*place, letter, color="#56B4E9", size=6, ha="center", va="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[], frame_on=False)


def contact_sheet(slices: Sequence[ShownSlice], names: Sequence[str]) -> Figure:
    """Draws each scan's slice through its mask."""
    rows, words = -(-len(slices) // SHEET_COLUMNS), Labeller()
    figure = Figure((WIDTH, 0.3 + 1.3 * rows), layout="constrained")
    figure.suptitle("Each mask over its scan, in the slice where it is largest")
    panels = figure.subplots(rows, SHEET_COLUMNS, squeeze=False).ravel()
    for panel, each, name in zip(panels, slices, names, strict=False):
        draw_slice(panel, each)
        panel.set_title(words.text(name, 22), size=6.5)
    for unused in panels[len(slices) :]:
        unused.remove()
    words.set_fonts(figure)
    return figure
