"""Finds what should worry the reader of an external validation, beyond what any set of predictions can show."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.core.phrases import counted, truncated_list
from cvrunner.report.concerns import Concern
from cvrunner.report.patient_ids import without_ids
from cvrunner.report.wording import number

if TYPE_CHECKING:
    from cvrunner.report.validation.results import CohortResults


def validation_concerns(results: "CohortResults") -> Iterator[Concern]:
    if seen := results.cohort.seen:
        yield Concern(f"{counted(len(seen), 'patient')} took part in training, so this is no external validation.")
    counts = results.target.count_by_class(results.predictions.labels, results.predictions.groups)
    if absent := " or ".join(results.classes[label] for label in counts.index[counts == 0]):
        yield Concern(
            f"No {results.noun} is of the class {absent}, so the measures that need it are undefined or omit it."
        )
    for finding in (each for each in results.cohort.findings if each.found):
        text = finding.text
        yield Concern(text if results.patient_ids else without_ids(text), text_with_ids=text)


def shift_in_words(results: "CohortResults") -> str:
    """Returns a sentence on where the cohort's inputs differ from the development cohort's."""
    rows = results.clinical.shift.query("source != 'predictions'")
    if rows.empty:
        return "Nothing is known of the development cohort's inputs that these could be compared with."
    if (shifted := rows[rows["shifted"]]).empty:
        return f"No clear shift was found in the inputs, in {counted(len(rows), 'check')}."
    largest = shifted.sort_values("standardised_difference", key=abs, ascending=False, kind="stable")
    shifts = (_shift(results, row) for _, row in largest.iterrows())
    return f"These inputs have shifted: {truncated_list(shifts, 4, '; ')}."


def quantity(results: "CohortResults", row: pd.Series) -> str:
    name = results.names.of(row["name"])
    return f"{name}, {results.names.of(row['level'])}" if row["level"] else name


def is_share(row: pd.Series) -> bool:
    return row["source"] == "columns" and bool(row["level"])


def _shift(results: "CohortResults", row: pd.Series) -> str:
    if row["features"] > 1:
        return f"{row['features_shifted']:,} of the {row['features']:,} {quantity(results, row)}"
    new, old = (
        f"{100 * row[key]:.0f} %" if is_share(row) else number(row[key], 2) for key in ("mean", "development_mean")
    )
    return f"{quantity(results, row)} ({'' if is_share(row) else 'mean '}{new}, against {old} in development)"
