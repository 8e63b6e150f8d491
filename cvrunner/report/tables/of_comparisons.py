"""Tables of the paired comparisons."""

import pandas as pd

from cvrunner.evaluation.disagreements import drivers
from cvrunner.evaluation.paired import difference
from cvrunner.report.names import METRIC_NAMES, metric_name
from cvrunner.report.results import Results
from cvrunner.report.tables.text_table import Cell, Table, estimate
from cvrunner.report.verdicts import direction, question_answered
from cvrunner.report.wording import difference_digits, number, p_value, pair_of

FAMILIES = {"all": "Exploratory", "primary": "Declared", "exploratory": "Exploratory"}


def verdicts(results: Results) -> Table:
    """The declared comparisons and those between arms. A run that has neither shows them all."""
    rows, metric = results.judged, results.primary_metric
    main = rows[(rows["family"] == "primary") | (rows["method"] == "mean")]
    rows = main if results.run and len(main) else rows
    table = Table(
        f"Comparisons of the {metric_name(metric)}",
        " ".join([_caption(metric), "The verdict follows from the interval.", *question_answered(results, rows)]),
        ["Comparison", "Verdict", "Difference", "p"],
        text_columns=2,
    )
    if results.margin:
        table.caption += (
            f" Equivalent: within the margin of {results.margin:g} either way. Non-inferior: not worse by that much."
            f" Needed: the {results.noun}s that would find a difference of the margin with 80 % power."
        )
        table.columns.append("Needed")
    for _, row in rows.iterrows():
        cells = [results.names.pair(pair_of(row)), row["verdict"], _difference(row), p_value(row["p_adjusted"])]
        table.add(*cells, *([_needed(row)] if results.margin else []), section=FAMILIES[row["family"]])
    return table


def of_metric(metric: str, results: Results) -> Table:
    rows, noun = results.comparisons[results.comparisons["metric"] == metric], results.noun.capitalize()
    has_counts, judged = rows["better"].notna().any(), metric == results.primary_metric
    table = Table(f"Paired differences: {METRIC_NAMES[metric]}", _caption(metric), ["Method", "Test", "Difference"], 2)
    table.columns.append("p")
    if has_counts:
        table.caption += f" {noun}s: how many did better / worse / the same."
        table.columns.append(f"{noun}s")
    if judged:
        table.caption += " Detectable: the true difference that would be found 80 % of the time."
        table.columns += ["Detectable", *(["Needed"] if results.margin else []), "Verdict"]
    rows = rows.assign(section=[_section(results, row) for _, row in rows.iterrows()])
    for section, own in rows.groupby("section", sort=False):
        for _, row in own.iterrows():
            test = Cell(row["test"], note=f"about the {row['question']}" if row["question"] else "")
            cells = [results.names.method(row["method"]), test, _difference(row), p_value(row["p_adjusted"])]
            if has_counts:
                cells.append("" if pd.isna(row["better"]) else f"{row['better']} / {row['worse']} / {row['tied']}")
            if judged:
                cells += [number(row["detectable"]), *([_needed(row)] if results.margin else []), row["verdict"]]
            table.add(*cells, section=section)
    return table


def behind_the_differences(results: Results) -> Table:
    data, metric = results.predictions, results.primary_metric
    table = Table(
        f"The {results.noun}s behind each difference in {metric_name(metric)}",
        "The three largest differences, and their share of the sum of squares.",
        ["Comparison", f"{results.noun.capitalize()}s", "Share"],
        text_columns=2,
    )
    for _, row in results.judged.dropna(subset="top3_share").iterrows():
        if (gaps := difference(data, pair_of(row), metric).each_patient) is not None:
            named = ", ".join(f"{data.patients[i]} ({number(gaps[i])})" for i in drivers(gaps))
            table.add(results.names.pair(pair_of(row)), named, f"{row['top3_share']:.0%}")
    return table


def _caption(metric: str) -> str:
    return (
        f"The first minus the second; {direction(metric)}. The 95 % interval and p allow for the number of comparisons "
        "in the family, declared or exploratory."
    )


def _difference(row: pd.Series) -> Cell:
    return estimate(row["difference"], row["low"], row["high"], row["note"], difference_digits(row))


def _needed(row: pd.Series) -> str:
    return "" if pd.isna(row["patients_needed"]) else f"{row['patients_needed']:,}"


def _section(results: Results, row: pd.Series) -> str:
    (arm, _), reference = pair_of(row)
    family = f"{FAMILIES[row['family']]}: " if results.declared else ""
    return f"{family}{results.names.arm(arm) + ', ' if arm else ''}against {results.names.series(reference, '/')}"
