"""The learning curve."""

import numpy as np

from cvrunner.evaluation.paired import LOWER_IS_BETTER
from cvrunner.report.figures.chosen_series import main_series
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import COLOURS, MARKERS, Drawing, legend_below, panels, summary
from cvrunner.report.names import METRIC_NAMES
from cvrunner.report.results import Results


@lettered
def learning_curve(results: Results, words: Lettering) -> Drawing:
    table = results.clinical.learning_curve
    curves = dict(iter(table.groupby(["backbone", "method", "metric"])))
    every = [series for series in main_series(results) if (*series, "auroc") in curves]
    shown, sizes = every[: len(COLOURS)], np.unique(table["training_groups"])
    metrics = ["auroc", "brier" if results.primary_metric == "auroc" else results.primary_metric]
    figure, (axes,) = panels(1, 2, 3 + 0.08 * len(shown))
    for panel, metric in zip(axes, metrics, strict=True):
        lines = []
        for style, series in enumerate(shown):
            own = curves[*series, metric]
            # Side by side, so that the bars do not hide each other
            x = own["training_groups"] + (style - (len(shown) - 1) / 2) * 0.015 * sizes.max()
            panel.vlines(x, own["low"], own["high"], COLOURS[style], linewidth=0.9, alpha=0.6)
            lines += panel.plot(x, own["estimate"], marker=MARKERS[style], markersize=4, **summary(style))
        better = "lower" if metric in LOWER_IS_BETTER else "higher"
        panel.set(xlabel="Training groups in a fold", ylabel=f"{METRIC_NAMES[metric]} ({better} is better)")
        panel.set_xlim(0, 1.1 * sizes.max())
        panel.locator_params(axis="x", integer=True, nbins=6)
    legend_below(figure, lines, [words.model(series) for series in shown])
    part = " learning_curve.csv has the other methods." if len(shown) < len(every) else ""
    return Drawing(
        figure,
        f"The same held-out {results.noun}s, scored after training on shares of each fold's training groups. A curve "
        "that still improves at its right end suggests that more patients would help. Bars are 95 % intervals. The "
        f"points share their {results.noun}s, so judge a gain by the paired differences in learning_curve.csv.{part}",
    )
