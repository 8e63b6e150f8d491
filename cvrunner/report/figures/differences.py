"""Figures of the differences between methods."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from cvrunner.core.series import Pair
from cvrunner.evaluation.disagreements import decisions_wrong, drivers
from cvrunner.evaluation.paired import difference
from cvrunner.report.figures.style import (
    BLUE,
    GREY,
    MARKERS,
    ROW,
    VERMILION,
    Drawing,
    label_rows,
    panels,
    series_label,
    short,
)
from cvrunner.report.results import Results
from cvrunner.report.wording import pair_of

VERDICTS = {"better": (BLUE, "<"), "worse": (VERMILION, ">"), "inconclusive": ("black", "o"), "identical": (GREY, "x")}
MARKS = {"primary": " ★"}
MOST_PAIRS, MOST_PATIENTS, MOST_METHODS = 4, 40, 36


def _pair_label(pair: Pair) -> str:
    method, reference = pair
    return f"{series_label(method)} vs {short(reference[1]) if reference[0] == method[0] else series_label(reference)}"


def forest(results: Results) -> Drawing | str:
    rows = results.brier.reset_index(drop=True)
    if rows.empty:
        return "There is one method, so nothing to compare."
    labels = [_pair_label(pair_of(row)) + MARKS.get(row["family"], "") for _, row in rows.iterrows()]
    figure, ((axes,),) = panels(1, 1, 1.2 + ROW * len(rows), max(9, 4 + 0.07 * max(map(len, labels))))
    axes.axvline(0, color=GREY, linewidth=0.8)
    for verdict, own in rows.groupby("verdict"):
        colour, marker = VERDICTS[verdict]
        axes.hlines(own.index, own["low"], own["high"], colour, linewidth=1)
        axes.plot(own["difference"], own.index, marker, color=colour, markersize=4.5, label=verdict)
    label_rows(axes, labels)
    axes.set_xlabel("Method minus reference (negative favours the method)")
    axes.locator_params(axis="x", nbins=5)
    figure.legend(loc="outside upper right", ncols=4)
    star = " ★ marks a declared primary comparison." if results.declared else ""
    return Drawing(
        figure,
        "The 95 % intervals are not adjusted, but the verdicts are: an interval can exclude zero and still be "
        f"inconclusive.{star}",
    )


def patient_differences(results: Results) -> Drawing | str:
    data = results.predictions
    rows = results.brier[results.brier["verdict"] != "identical"]
    if rows.empty:
        return "No two methods differ for any patient."
    rows = rows.sort_values(["family", "p"], ascending=[False, True])[:MOST_PAIRS]
    figure, axes = panels(len(rows), 1, 0.3 + 1.7 * len(rows))
    for panel, (_, row) in zip(axes[:, 0], rows.iterrows(), strict=True):
        d = difference(data, pair_of(row), "brier").each_patient
        assert d is not None
        rank = np.argsort(np.argsort(d)) + 1
        panel.vlines(rank, 0, d, np.where(d < 0, BLUE, VERMILION), linewidth=np.clip(250 / len(d), 0.3, 5))
        panel.axhline(0, color=GREY, linewidth=0.6)
        top = drivers(d)
        marks = [
            panel.plot(rank[i], d[i], m, color="black", fillstyle="none")[0] for i, m in zip(top, MARKERS, strict=False)
        ]
        names = [f" {short(data.patients[i], 24)} ({short(results.classes[data.labels[i]], 12)})" for i in top]
        panel.legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), title=f"Share: {row['top3_share']:.0%}")
        panel.set_title(_pair_label(pair_of(row)), loc="left")
        panel.set_ylabel("Brier difference")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[-1, 0].set_xlabel(f"{results.noun.capitalize()}s, sorted by their difference")
    return Drawing(
        figure,
        f"{'The declared comparisons first, then those' if results.declared else 'The comparisons'} with the smallest "
        f"p. Below zero the method did better for that {results.noun}. The three with the largest differences are "
        "named, with their share of the sum of squares.",
    )


def decision_changes(results: Results) -> Drawing | str:
    wrong = decisions_wrong(results.predictions)
    if wrong.empty:
        return "Every method made the same decision for each patient, in every repeat."
    columns = list(dict.fromkeys([*results.featured, *wrong.columns]))[:MOST_METHODS]
    shown = wrong.iloc[:MOST_PATIENTS, [index for index, series in enumerate(wrong.columns) if series in columns]]
    names = [series_label(series) for series in shown.columns]
    height = 0.6 + 0.065 * max(map(len, names)) + ROW * max(len(shown), 8)
    figure, ((axes,),) = panels(1, 1, height, max(5.5, 3 + 0.22 * len(names)))
    edges = (np.arange(size + 1) - 0.5 for size in shown.shape[::-1])
    mesh = axes.pcolormesh(*edges, shown.to_numpy(), cmap="Oranges", vmin=0, vmax=1, edgecolors="white", linewidth=0.4)
    who, labels = results.predictions.patients, results.predictions.labels
    label_rows(axes, [f"{short(who[i], 24)} ({short(results.classes[labels[i]], 12)})" for i in shown.index])
    axes.set_xticks(range(len(names)), names, rotation=90)
    figure.colorbar(mesh, label="Share of repeats wrong", aspect=30, ticks=[0, 0.5, 1])
    part = f" The {len(shown)} most divided are shown" if len(shown) < len(wrong) else " All are shown"
    part += f", for {len(names)} of the methods" if len(names) < wrong.shape[1] else ""
    return Drawing(
        figure,
        f"{len(wrong):,} of {len(labels):,} {results.noun}s are called differently by some method or in some repeat."
        f"{part}; decision_changes.csv lists them all.",
    )
