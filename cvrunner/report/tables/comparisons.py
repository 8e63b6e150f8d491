"""Makes the tables of the paired comparisons."""

import pandas as pd

from cvrunner.evaluation.differences import difference, most_influential_patients
from cvrunner.report.results import Results
from cvrunner.report.tables.table import Cell, Table, estimate
from cvrunner.report.verdicts import direction, needed_in_words, question_answered
from cvrunner.report.wording import difference_digits, number, p_value, row_pair
from cvrunner.targets.metrics import Metric

FAMILIES = {"all": "Exploratory", "primary": "Declared", "exploratory": "Exploratory"}


def verdicts(results: Results) -> Table:
    """Returns the declared comparisons and those between arms, or all of them where there are neither."""
    rows, metric = results.verdict_rows, results.primary
    main = rows[(rows["family"] == "primary") | results.is_between_arms(rows)]
    rows = main if results.run and len(main) else rows
    table = Table(
        f"Comparisons of the {metric.phrase}",
        " ".join([_caption(metric), "The verdict follows from the interval.", *question_answered(results, rows)]),
        ["Comparison", "Verdict", "Difference", "p"],
        text_columns=2,
    )
    if results.margin:
        table.caption += (
            f" Equivalent: within the margin of {results.margin:g} either way. Non-inferior: not worse by that much."
            f" Needed: the {results.noun}s that would find a difference of the margin with 80 % power, "
            "as a 95 % interval."
        )
        table.columns.append("Needed")
    for _, row in rows.iterrows():
        cells = [results.names.pair(row_pair(row)), row["verdict"], _difference(row), p_value(row["p_adjusted"])]
        table.add(*cells, *([_needed(row)] if results.margin else []), section=FAMILIES[row["family"]])
    return table


def paired_differences(metric: str, results: Results) -> Table:
    rows, noun = results.shown_comparisons.query("metric == @metric"), results.noun.capitalize()
    has_counts, has_verdicts = rows["better"].notna().any(), metric == results.primary_metric
    title, caption = results.target.metric(metric).title, _caption(results.target.metric(metric))
    table = Table(f"Paired differences: {title}", caption, ["Method", "Test", "Difference", "p"], text_columns=2)
    if has_counts:
        table.caption += f" {noun}s: how many did better / worse / the same."
        table.columns.append(f"{noun}s")
    if has_verdicts:
        table.caption += " Detectable: the true difference that would be found 80 % of the time."
        table.columns += ["Detectable", *(["Needed"] if results.margin else []), "Verdict"]
    rows = rows.assign(section=[_section(results, row) for _, row in rows.iterrows()])
    for section, section_rows in rows.groupby("section", sort=False):
        for _, row in section_rows.iterrows():
            test = Cell(row["test"], note=f"about the {row['question']}" if row["question"] else "")
            cells = [results.names.of(row["method"]), test, _difference(row), p_value(row["p_adjusted"])]
            if has_counts:
                cells.append("" if pd.isna(row["better"]) else f"{row['better']} / {row['worse']} / {row['tied']}")
            if has_verdicts:
                cells += [number(row["detectable"]), *([_needed(row)] if results.margin else []), row["verdict"]]
            table.add(*cells, section=section)
    return table


def largest_differences(results: Results) -> Table:
    data, metric = results.predictions, results.primary_metric
    table = Table(
        f"The {results.noun}s behind each difference in {results.primary.phrase}",
        "The three largest differences, and their share of the sum of squares.",
        ["Comparison", f"{results.noun.capitalize()}s", "Share"],
        text_columns=2,
    )

    def name_of(index: int) -> str:
        return data.patients[index] if results.patient_ids else results.label_in_words(data.labels[index])

    for _, row in results.verdict_rows.dropna(subset="top3_share").iterrows():
        if (gaps := difference(data, row_pair(row), metric).each_patient) is not None:
            named = ", ".join(f"{name_of(i)} ({number(gaps[i])})" for i in most_influential_patients(gaps))
            table.add(results.names.pair(row_pair(row)), named, f"{row['top3_share']:.0%}")
    return table


def _caption(metric: Metric) -> str:
    return (
        f"The first minus the second; {direction(metric)}. The 95 % interval and p allow for the number of comparisons "
        "in the family, declared or exploratory."
    )


def _difference(row: pd.Series) -> Cell:
    return estimate(row["difference"], row["low"], row["high"], row["note"], difference_digits(row))


def _needed(row: pd.Series) -> str:
    return "" if pd.isna(row["patients_needed"]) else needed_in_words(row)


def _section(results: Results, row: pd.Series) -> str:
    (arm, _), reference = row_pair(row)
    family = f"{FAMILIES[row['family']]}: " if results.declared else ""
    return f"{family}{results.names.of(arm) + ', ' if arm else ''}against {results.names.full_name(reference, '/')}"
