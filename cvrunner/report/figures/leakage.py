"""Draws the audit's figure, which shows one model's score under each way to split."""

import pandas as pd
from matplotlib.figure import Figure

from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.style import BLUE, GREY, VERMILION, label_rows, subplots

SPLITS = {
    "image": "Split by image (leaks)",
    "patient": "Split by patient",
    "group": "Split by group",
    "site": "Split by site",
}


def scores_by_split(scores: pd.DataFrame, backbone: str, cohort: str, noun: str, metric: str = "AUROC") -> Figure:
    schemes = list(scores["split_by"].unique())
    figure, (axes,) = subplots(1, 2, 0.8 * len(schemes), sharex=True, sharey=True)
    for panel, column, title in zip(axes, scores.columns[2:], ("Image", noun.capitalize()), strict=True):
        for row, scheme in enumerate(schemes):
            values, colour = scores.loc[scores["split_by"] == scheme, column], VERMILION if scheme == "image" else BLUE
            panel.plot(values, [row] * len(values), "|", color=GREY, markersize=9)
            panel.plot(values.mean(), row, "D" if scheme == "image" else "o", color=colour, clip_on=False)
            panel.annotate(
                f"{values.mean():.2f}", (values.mean(), row), (0, 8), textcoords="offset points", ha="center"
            )
        panel.axvline(0.5, color=GREY, linewidth=0.6, linestyle=":")
        panel.set(xlabel=f"{title} {metric}", xlim=(min(0.48, scores.iloc[:, 2:].min(axis=None) - 0.03), 1.02))
        label_rows(panel, [SPLITS[scheme] for scheme in schemes])
    labeller = Labeller()
    figure.suptitle(f"Frozen {labeller.text(backbone)} on {labeller.text(cohort, 60)}. Each grey tick is a repeat.")
    labeller.set_fonts(figure)
    return figure
