"""The audit's figure: one model's score under each way to split."""

import pandas as pd
from matplotlib.figure import Figure

from cvrunner.report.figures.lettering import Lettering
from cvrunner.report.figures.style import BLUE, GREY, VERMILION, label_rows, panels

SPLITS = {
    "image": "Split by image (leaks)",
    "patient": "Split by patient",
    "group": "Split by group",
    "site": "Split by site",
}


def scores_by_split(scores: pd.DataFrame, backbone: str, cohort: str, noun: str) -> Figure:
    blocks = list(scores["split_by"].unique())
    figure, (axes,) = panels(1, 2, 0.8 * len(blocks), sharex=True, sharey=True)
    for panel, (column, title) in zip(
        axes, {"image_auroc": "Image", "patient_auroc": noun.capitalize()}.items(), strict=True
    ):
        for row, block in enumerate(blocks):
            own, colour = scores.loc[scores["split_by"] == block, column], VERMILION if block == "image" else BLUE
            panel.plot(own, [row] * len(own), "|", color=GREY, markersize=9)
            panel.plot(own.mean(), row, "D" if block == "image" else "o", color=colour, clip_on=False)
            panel.annotate(f"{own.mean():.2f}", (own.mean(), row), (0, 8), textcoords="offset points", ha="center")
        panel.axvline(0.5, color=GREY, linewidth=0.6, linestyle=":")
        panel.set(xlabel=f"{title} AUROC", xlim=(min(0.48, scores.iloc[:, 2:].min(axis=None) - 0.03), 1.02))
        label_rows(panel, [SPLITS[block] for block in blocks])
    words = Lettering()
    figure.suptitle(f"Frozen {words.text(backbone)} on {words.text(cohort, 60)}. Each grey tick is a repeat.")
    words.set_fonts(figure)
    return figure
