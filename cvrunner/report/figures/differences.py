"""Figures of the differences between methods."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvrunner.core.model_ids import Pair
from cvrunner.evaluation.disagreements import decisions_wrong, drivers
from cvrunner.evaluation.paired import LOWER_IS_BETTER, difference
from cvrunner.report.figures.interval_rows import MOST_ROWS, Row, forest_plot
from cvrunner.report.figures.lettering import Lettering, lettered
from cvrunner.report.figures.style import BLUE, GREEN, GREY, MARKERS, ROW, VERMILION, Drawing, label_rows, panels
from cvrunner.report.names import metric_name
from cvrunner.report.results import Results
from cvrunner.report.wording import pair_of, with_interval

VERDICTS = {
    "better": (BLUE, "s"),
    "worse": (VERMILION, "s"),
    "equivalent": (GREEN, "D"),
    "non-inferior": (GREEN, "D"),
    "inconclusive": ("black", "o"),
    "identical": (GREY, "x"),
}
FAMILIES = {"primary": "Declared", "exploratory": "Exploratory"}
MOST_PAIRS, MOST_PATIENTS, MOST_METHODS = 4, 36, 36


def _method(words: Lettering, pair: Pair) -> str:
    """Without the arm, where its reference already names it."""
    method, reference = pair
    return words.name(method[1]) if method[0] == reference[0] else words.model(method, most=20)


def _patient(results: Results, words: Lettering, index: int) -> str:
    data = results.predictions
    label = words.label(results.target.classes[data.labels[index]], 12)
    return f"{words.text(data.patients[index], 20)} ({label})" if results.patient_ids else label


def _forest_row(words: Lettering, row: pd.Series, digits: int) -> Row:
    interval = row[["difference", "low", "high"]].tolist()
    text = f"{with_interval(row['difference'], row['low'], row['high'], digits)}  {row['verdict']}"
    return Row(_method(words, pair_of(row)), [interval], text, *VERDICTS[row["verdict"]])


@lettered
def forest(results: Results, words: Lettering) -> Drawing | str:
    judged, metric = results.judged, results.primary_metric
    if judged.empty:
        return "There is one method, so nothing to compare."
    # Where not all fit, the declared comparisons stay, and then those between arms.
    priority = 2 * (judged["family"] == "primary") + (judged["method"] == judged["reference_method"])
    shown = judged.loc[priority.nlargest(MOST_ROWS - 9).index.sort_values()]
    digits, rows = 4 if (shown["high"] - shown["low"]).median() < 0.005 else 3, []
    for family, of_family in shown.groupby("family", sort=False):
        rows += [Row(FAMILIES[family])] if family in FAMILIES else []
        for reference, own in of_family.groupby(["reference_backbone", "reference_method"], sort=False):
            rows.append(Row(f"against {words.series(reference, most=18)}", italic=True))
            rows += [_forest_row(words, row, digits) for _, row in own.iterrows()]
    figure, (axes,) = forest_plot(rows, [f"Difference in {metric_name(metric)}"])
    axes.axvline(0, color="black", linewidth=0.7)
    sides = ("method", "reference") if metric in LOWER_IS_BETTER else ("reference", "method")
    axes.set_title(f"← {sides[0]}\nbetter", loc="left", fontsize=7, color=GREY)
    axes.set_title(f"{sides[1]} →\nbetter", loc="right", fontsize=7, color=GREY)
    caption = (
        "Each row is a method minus its reference. Its 95 % interval is adjusted for the other comparisons of its "
        "family, and the verdict follows from that interval alone."
    )
    if results.margin:
        axes.axvspan(-results.margin, results.margin, color=GREEN, alpha=0.13, linewidth=0, zorder=0.5)
        caption += f" The green band is the declared margin of ±{results.margin:g}."
    if len(shown) < len(judged):
        caption += f" This shows {len(shown)} of {len(judged)} comparisons; comparisons.csv has all."
    return Drawing(figure, caption)


@lettered
def patient_differences(results: Results, words: Lettering) -> Drawing | str:
    metric, rows = results.primary_metric, results.judged.dropna(subset="top3_share")
    if rows.empty:
        return f"No two methods differ for any {results.noun}."
    rows = rows.sort_values(["family", "p"], ascending=[False, True])[:MOST_PAIRS]
    figure, axes = panels(len(rows), 1, 0.3 + 1.4 * len(rows))
    for panel, (_, row) in zip(axes[:, 0], rows.iterrows(), strict=True):
        pair = pair_of(row)
        d = difference(results.predictions, pair, metric).each_patient
        assert d is not None
        rank, gained = np.argsort(np.argsort(d)) + 1, (d < 0) == (metric in LOWER_IS_BETTER)
        panel.vlines(rank, 0, d, np.where(gained, BLUE, VERMILION), linewidth=np.clip(220 / len(d), 0.3, 5))
        panel.axhline(0, color=GREY, linewidth=0.6)
        top = drivers(d)
        marks = [
            panel.plot(rank[i], d[i], m, color="black", fillstyle="none")[0] for i, m in zip(top, MARKERS, strict=False)
        ]
        names = [f" {_patient(results, words, index)}" for index in top]  # a legend hides a name that starts with _
        panel.legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), title=f"Share: {row['top3_share']:.0%}")
        panel.set_title(f"{_method(words, pair)} against {words.series(pair[1], most=24)}", loc="left")
        panel.set_ylabel("Difference")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[-1, 0].set_xlabel(f"{results.noun.capitalize()}s, sorted by their difference")
    return Drawing(
        figure,
        f"Each {results.noun}'s part in the difference in {metric_name(metric)}, for "
        f"{'the declared comparisons and then those' if results.declared else 'the comparisons'} with the smallest p. "
        f"Blue: the method did better for that {results.noun}. The three largest differences are marked with their "
        "true class, under their share of the sum of squares.",
    )


@lettered
def decision_changes(results: Results, words: Lettering) -> Drawing | str:
    wrong = decisions_wrong(results.predictions)
    if wrong.empty:
        return f"Every method made the same decision for each {results.noun}, in every repeat."
    kept = list(dict.fromkeys([*results.featured, *wrong.columns]))[:MOST_METHODS]
    shown = wrong.iloc[:MOST_PATIENTS, [index for index, series in enumerate(wrong.columns) if series in kept]]
    shown = shown.iloc[np.argsort(results.predictions.labels[shown.index], kind="stable")].T
    names = [_patient(results, words, index) for index in shown.columns]
    figure, ((axes,),) = panels(1, 1, 1.1 + 0.062 * max(map(len, names)) + ROW * max(len(shown), 3))
    edges = (np.arange(size + 1) - 0.5 for size in shown.shape[::-1])
    mesh = axes.pcolormesh(*edges, shown.to_numpy(), cmap="Oranges", vmin=0, vmax=1, edgecolors="white", linewidth=0.4)
    label_rows(axes, [words.series(series, most=25) for series in shown.index])
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=6.5)
    axes.set_xlabel(f"{results.noun.capitalize()}s, with their true class")
    figure.colorbar(
        mesh, label="Share of repeats wrong", location="top", ticks=[0, 0.5, 1], shrink=0.4, aspect=25, pad=0.02
    )
    part = f" The {len(names)} most divided are shown" if len(names) < len(wrong) else " All are shown"
    part += f", for {len(shown)} of the methods" if len(shown) < wrong.shape[1] else ""
    rule = "a threshold of 0.5" if results.target.is_binary else "the likeliest class"
    return Drawing(
        figure,
        f"By {rule}, {len(wrong):,} of {len(results.predictions.labels):,} {results.noun}s are called differently by "
        f"some method or in some repeat.{part}; decision_changes.csv lists them all.",
    )
