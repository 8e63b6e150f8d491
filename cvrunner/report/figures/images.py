"""Figures of a run's images and their predictions."""

import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

from cvrunner.core.phrases import counted
from cvrunner.core.units import unit_names
from cvrunner.evaluation.image_level import FOLD
from cvrunner.report.figures.style import (
    MOST_MAGNIFICATIONS,
    ONE_MAGNIFICATION,
    Drawing,
    draw_reliability,
    label_rows,
    panels,
    short,
    tiles,
)
from cvrunner.report.results import Results

MOST_NAMED_PATIENTS = 64


def examples(results: Results) -> Drawing | str:
    stored = results.of_run.stored
    shown = [name for name in stored.magnifications if any(name == each for _, each in stored.examples)]
    shown = shown[:MOST_MAGNIFICATIONS]
    if not shown:
        return "Patient images are left out of this report."
    figure, axes = panels(2, len(shown), 3.5, 2.25 * max(len(shown), 1.5))
    for (label, column), panel in np.ndenumerate(axes):
        if content := stored.examples.get((label, shown[column])):
            with Image.open(io.BytesIO(content)) as picture:
                panel.imshow(np.asarray(picture), interpolation="none")
            which = f", {short(shown[column], 12)}" if stored.contrasted_magnifications else ""
            panel.set_title(short(results.classes[label], 12) + which)
            panel.set_axis_off()
        else:
            panel.remove()
    kind = "synthetic image" if stored.record.synthetic else "image"
    return Drawing(figure, f"The first {kind} of each class and magnification; none was picked by eye.")


def reliability(results: Results) -> Drawing:
    scored = results.of_run.held_out_images.groupby("backbone", sort=False)
    figure, axes = tiles(len(scored), 3.1)
    for panel, (backbone, own) in zip(axes, scored, strict=True):
        for style, stage in ((1, "before"), (0, "after")):
            draw_reliability(panel, own[stage].to_numpy(), own["label"].to_numpy(), results.bins, style, stage)
        panel.set_title(short(backbone))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return Drawing(
        figure, "Held-out images before and after the temperature. A marker's area shows its share of the images."
    )


def profiles(results: Results) -> Drawing | str:
    run = results.of_run
    if not run.stored.contrasted_magnifications:
        return ONE_MAGNIFICATION
    primary = run.held_out_images.merge(run.stored.temperatures.query("rank == 'primary'")[FOLD])
    means = primary.assign(name=unit_names(primary)).pivot_table("after", ["label", "name"], "magnification")
    means = means[[name for name in run.stored.magnifications if name in means][: 2 * MOST_MAGNIFICATIONS]]
    largest = means.groupby("label").size().max()
    figure, (axes,) = panels(1, 2, 1.4 + 0.145 * np.clip(largest, 8, MOST_NAMED_PATIENTS))
    colours = colormaps["cividis"].with_extremes(bad="white")
    for panel, (label, own) in zip(axes, means.groupby("label"), strict=True):
        own = own.iloc[np.argsort(own.mean(axis=1))]
        mesh = panel.imshow(own.to_numpy(), colours, vmin=0, vmax=1, aspect="auto", interpolation="none")
        panel.set_xticks(range(own.shape[1]), [short(name, 10) for name in own], rotation=90 if own.shape[1] > 4 else 0)
        panel.set(title=f"{short(results.classes[label])}: {counted(len(own), results.noun)}", yticks=[])
        if len(own) <= MOST_NAMED_PATIENTS:
            label_rows(panel, [short(who, 20) for _, who in own.index])
            panel.tick_params(axis="y", labelsize=7)
    figure.colorbar(mesh, ax=axes, label="Mean probability", aspect=40)
    return Drawing(
        figure,
        f"One row a held-out {results.noun}: the primary backbone's mean calibrated probability at each magnification, "
        "over all repeats. White: there is no such image.",
    )
