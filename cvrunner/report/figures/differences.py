"""Draws the differences between methods."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvrunner.core.model_ids import Pair
from cvrunner.evaluation.differences import difference, most_influential_patients
from cvrunner.evaluation.paired import NO_VERDICT
from cvrunner.evaluation.predictions import misclassification_rates
from cvrunner.report.figures.forest_plots import MAX_ROWS, ForestRow, forest_plot
from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import BLUE, GREEN, GREY, MARKERS, ROW, VERMILION, Drawing, label_rows, subplots
from cvrunner.report.results import Results
from cvrunner.report.wording import row_pair, with_interval

VERDICTS = {
    "better": (BLUE, "s"),
    "worse": (VERMILION, "s"),
    "equivalent": (GREEN, "D"),
    "non-inferior": (GREEN, "D"),
    "inconclusive": ("black", "o"),
    "identical": (GREY, "x"),
    NO_VERDICT: (GREY, "o"),
}
FAMILIES = {"primary": "Declared", "exploratory": "Exploratory"}
MAX_PAIRS, MAX_PATIENTS, MAX_METHODS = 4, 36, 36


def _method_label(labeller: Labeller, pair: Pair) -> str:
    """Returns the name of a pair's first model, without its arm where the reference already names it."""
    method, reference = pair
    return labeller.name(method[1]) if method[0] == reference[0] else labeller.model(method, limit=20)


def _patient_label(results: Results, labeller: Labeller, index: int) -> str:
    data = results.predictions
    label = results.target.describe_label(data.labels[index])
    label = labeller.class_name(label, 12) if results.target.predicts_classes else label
    return f"{labeller.text(data.patients[index], 20)} ({label})" if results.patient_ids else label


def _forest_row(labeller: Labeller, row: pd.Series, digits: int) -> ForestRow:
    interval = row[["difference", "low", "high"]].tolist()
    text = f"{with_interval(row['difference'], row['low'], row['high'], digits)}  {row['verdict']}"
    return ForestRow(_method_label(labeller, row_pair(row)), [interval], text, *VERDICTS[row["verdict"]])


@with_labeller
def forest(results: Results, labeller: Labeller) -> Drawing | str:
    compared = results.verdict_rows
    if compared.empty:
        return "There is one method, so nothing to compare."
    # Where not all fit, the declared comparisons stay, and then those between arms.
    priority = 2 * (compared["family"] == "primary") + results.is_between_arms(compared)
    shown = compared.loc[priority.nlargest(MAX_ROWS - 9).index.sort_values()]
    digits, rows = 4 if (shown["high"] - shown["low"]).median() < 0.005 else 3, []
    for family, of_family in shown.groupby("family", sort=False):
        rows += [ForestRow(FAMILIES[family])] if family in FAMILIES else []
        for reference, of_reference in of_family.groupby(["reference_backbone", "reference_method"], sort=False):
            rows.append(ForestRow(f"against {labeller.full_name(reference, limit=18)}", italic=True))
            rows += [_forest_row(labeller, row, digits) for _, row in of_reference.iterrows()]
    figure, (axes,) = forest_plot(rows, [f"Difference in {results.primary.phrase}"])
    axes.axvline(0, color="black", linewidth=0.7)
    sides = ("method", "reference") if results.primary.lower_is_better else ("reference", "method")
    axes.set_title(f"← {sides[0]}\nbetter", loc="left", fontsize=7, color=GREY)
    axes.set_title(f"{sides[1]} →\nbetter", loc="right", fontsize=7, color=GREY)
    caption = (
        "Each row is a method minus its reference. Its 95 % interval is adjusted for the other comparisons of its "
        "family, and the verdict follows from that interval alone."
    )
    if results.margin:
        axes.axvspan(-results.margin, results.margin, color=GREEN, alpha=0.13, linewidth=0, zorder=0.5)
        caption += f" The green band is the declared margin of ±{results.margin:g}."
    if len(shown) < len(compared):
        caption += f" This shows {len(shown)} of {len(compared)} comparisons; comparisons.csv has all."
    return Drawing(figure, caption)


@with_labeller
def patient_differences(results: Results, labeller: Labeller) -> Drawing | str:
    metric, rows = results.primary_metric, results.verdict_rows.dropna(subset="top3_share")
    if rows.empty:
        return f"No two methods differ for any {results.noun}."
    rows = rows.sort_values(["family", "p"], ascending=[False, True])[:MAX_PAIRS]
    figure, axes = subplots(len(rows), 1, 0.3 + 1.4 * len(rows))
    for panel, (_, row) in zip(axes[:, 0], rows.iterrows(), strict=True):
        pair = row_pair(row)
        gaps = difference(results.predictions, pair, metric).each_patient
        assert gaps is not None
        rank, gained = np.argsort(np.argsort(gaps)) + 1, (gaps < 0) == (results.primary.lower_is_better)
        panel.vlines(rank, 0, gaps, np.where(gained, BLUE, VERMILION), linewidth=np.clip(220 / len(gaps), 0.3, 5))
        panel.axhline(0, color=GREY, linewidth=0.6)
        top = most_influential_patients(gaps)
        marks = [
            panel.plot(rank[i], gaps[i], marker, color="black", fillstyle="none")[0]
            for i, marker in zip(top, MARKERS, strict=False)
        ]
        # A legend hides a name that starts with an underscore, so each starts with a space.
        names = [f" {_patient_label(results, labeller, index)}" for index in top]
        panel.legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), title=f"Share: {row['top3_share']:.0%}")
        panel.set_title(f"{_method_label(labeller, pair)} against {labeller.full_name(pair[1], limit=24)}", loc="left")
        panel.set_ylabel("Difference")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[-1, 0].set_xlabel(f"{results.noun.capitalize()}s, sorted by their difference")
    return Drawing(
        figure,
        f"Each {results.noun}'s part in the difference in {results.primary.phrase}, for "
        f"{'the declared comparisons and then those' if results.declared else 'the comparisons'} with the smallest p. "
        f"Blue: the method did better for that {results.noun}. The three largest differences are marked with their "
        "label, under their share of the sum of squares.",
    )


@with_labeller
def decision_changes(results: Results, labeller: Labeller) -> Drawing | str:
    wrong = misclassification_rates(results.predictions, results.models)
    if wrong.empty:
        return f"Every method made the same decision for each {results.noun}, in every repeat."
    kept = list(dict.fromkeys([*results.featured_models, *wrong.columns]))[:MAX_METHODS]
    shown = wrong.iloc[:MAX_PATIENTS, [index for index, model in enumerate(wrong.columns) if model in kept]]
    shown = shown.iloc[np.argsort(results.predictions.labels[shown.index], kind="stable")].T
    names = [_patient_label(results, labeller, index) for index in shown.columns]
    figure, ((axes,),) = subplots(1, 1, 1.1 + 0.062 * max(map(len, names)) + ROW * max(len(shown), 3))
    edges = (np.arange(size + 1) - 0.5 for size in shown.shape[::-1])
    mesh = axes.pcolormesh(*edges, shown.to_numpy(), cmap="Oranges", vmin=0, vmax=1, edgecolors="white", linewidth=0.4)
    label_rows(axes, [labeller.full_name(model, limit=25) for model in shown.index])
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=6.5)
    axes.set_xlabel(f"{results.noun.capitalize()}s, with their true class")
    figure.colorbar(
        mesh, label="Share of repeats wrong", location="top", ticks=[0, 0.5, 1], shrink=0.4, aspect=25, pad=0.02
    )
    part = f" The {len(names)} most divided are shown" if len(names) < len(wrong) else " All are shown"
    part += f", for {len(shown)} of the methods" if len(shown) < wrong.shape[1] else ""
    return Drawing(
        figure,
        f"By {results.decision_rule}, {len(wrong):,} of {len(results.predictions.labels):,} {results.noun}s are "
        f"classified differently by some method or in some repeat.{part}; decision_changes.csv lists them all.",
    )
