"""The printed tables of a reader study."""

import numpy as np
import pandas as pd

from cvrunner.core.phrases import plain_number
from cvrunner.evaluation.readers import MATCHED, ReaderResults
from cvrunner.report.readers.wording import PHRASES, comparison, signed_digits, who
from cvrunner.report.tables.table import Table, estimate, estimates
from cvrunner.report.wording import capitalised, fixed, number, p_value


def printed_tables(results: ReaderResults) -> dict[str, Table]:
    means = "The intervals of the readers' means take readers and cases as random."
    if results.study.model:
        means += " The model's own row is of all rated cases, with intervals as for a single reader."
    agreement = (
        "Observed agreement is the chance that two readers classify a case alike. Kappa is 0 at chance and 1 for full "
        "agreement; the weighted one uses the whole scale. The intervals are for these readers, on new cases."
    )
    return ({"tests": _tests(results)} if len(results.tests) else {}) | {
        "means": _by_condition("Mean results", means, results.means, results),
        "readers": _readers(results),
        "agreement": _by_condition("Agreement between the readers", agreement, results.agreement, results),
    }


def _titles(metrics: list[str]) -> list[str]:
    return [
        "Model's sensitivity at that specificity" if name == MATCHED else capitalised(PHRASES[name]) for name in metrics
    ]


def _tests(results: ReaderResults) -> Table:
    is_adjusted = bool(results.tests.duplicated("metric").any())
    columns = ["Metric", "Readers", "Estimate", "Reference", "Difference", "F", "Degrees of freedom", "p"]
    caption = (
        "Obuchowski-Rockette tests, with 95 % intervals. Both estimates are means over the readers in the test. F has "
        "one degree of freedom in its numerator."
    )
    if results.study.model and not results.study.is_fully_crossed:
        caption += " The model is scored on each reader's own cases."
    table = Table("Differences", caption, columns + ["Adjusted p"] * is_adjusted)
    for _, row in results.tests.iterrows():
        df = row["degrees_of_freedom"]
        test = [fixed(row["F"], 2), plain_number(df) if df < 1000 else ">1,000", p_value(row["p"])]
        test += [p_value(row["p_holm"])] * is_adjusted
        table.add(
            capitalised(PHRASES[row["metric"]]),
            row["readers"],
            *map(number, row[["estimate", "reference_estimate"]]),
            estimate(row["difference"], row["low"], row["high"], row["note"], signed_digits(row)),
            *([""] * len(test) if np.isnan(row["p"]) else test),
            section=capitalised(comparison(row["condition"], row["reference"], results.study)),
        )
    return table


def _by_condition(title: str, caption: str, rows: pd.DataFrame, results: ReaderResults) -> Table:
    metrics = [name for name in PHRASES if name in set(rows["metric"])]
    table = Table(title, caption, ["", *_titles(metrics)])
    for condition, own in rows.groupby("condition", sort=False):
        table.add(capitalised(who(condition, results.study)), *estimates(own, metrics))
    return table


def _readers(results: ReaderResults) -> Table:
    rows, metrics = results.by_reader, list(results.by_reader["metric"].unique())
    caption = "Each 95 % interval is for that reader, on new cases: Newcombe's for an AUROC, and Wilson's for a share."
    table = Table("Each reader's results", caption, ["Reader", "Cases", "Positive cases", *_titles(metrics)])
    for (condition, *reader), own in rows.groupby(["condition", "reader", "cases", "positives"], sort=False):
        section = f"Condition '{condition}'" if len(results.study.readings) > 1 else ""
        table.add(*reader, *estimates(own, metrics), section=section)
    return table
