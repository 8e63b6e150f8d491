"""Says in plain sentences what a reader study found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.cohort.ratings import ReaderStudy
from cvrunner.core.phrases import counted, in_groups
from cvrunner.evaluation.inference import ALPHA
from cvrunner.evaluation.readers import MATCHED, ReaderResults
from cvrunner.report.readers.wording import PHRASES, comparison, positive_ratings, signed_digits, who
from cvrunner.report.wording import capitalised, listed, number, p_equals, with_interval


@dataclass(frozen=True)
class ReaderSummary:
    title: str
    task: list[str]
    findings: dict[str, list[str]]  # the sentences under each heading
    remarks: list[str]
    kind: str = "Reader study"

    @property
    def paragraphs(self) -> list[str]:
        """The Word file shows the summary in this form."""
        findings = [" ".join([f"{heading}.", *lines]) for heading, lines in self.findings.items()]
        return [" ".join(self.task), *findings, " ".join(self.remarks)]

    @property
    def lines(self) -> list[str]:
        """The terminal shows the summary in this form."""
        findings = ([f"{heading}:", *(f"  {line}" for line in lines)] for heading, lines in self.findings.items())
        return [*self.task, *(line for lines in findings for line in lines), *self.remarks]


def build_summary(results: ReaderResults) -> ReaderSummary:
    study, tests = results.study, results.tests
    readers, cases = counted(len(study.readers), "reader"), counted(len(study.labels), "case")
    findings = {}
    for (condition, reference), rows in tests.groupby(["condition", "reference"], sort=False):
        heading = capitalised(comparison(condition, reference, study))
        findings[heading] = [_difference(row, who(condition, study)) for _, row in rows.iterrows()]
    if tests.empty:
        findings["The readers' mean"] = [f"{capitalised(_estimates(results.means))}."]
    if len(agreed := results.agreement.dropna(subset="estimate")):
        findings["Agreement between the readers"] = [
            f"Under '{condition}': {_estimates(rows)}."
            if len(study.readings) > 1
            else f"{capitalised(_estimates(rows))}."
            for condition, rows in agreed.groupby("condition", sort=False)
        ]
    remarks = ["Intervals are 95 %. Those of means and differences take both readers and cases as random samples."]
    if (tests["p_holm"] >= ALPHA).any():
        remarks.append("Where no difference is shown there may still be one, of any size within its interval.")
    title = f"A model against {readers} on {cases}" if study.model else f"{readers} on {cases}"
    return ReaderSummary(title, design_in_words(study), findings, remarks)


def design_in_words(study: ReaderStudy) -> list[str]:
    cases, positives = len(study.labels), int(study.labels.sum())
    conditions = f" under {len(study.readings)} conditions" if len(study.readings) > 1 else ""
    label = f" (label '{study.positive_class}')" if study.positive_class != "positive" else ""
    sizes = [len(reading.cases) for each in study.readings.values() for reading in each.values()]
    span = f"{min(sizes):,}" if min(sizes) == max(sizes) else f"{min(sizes):,} to {max(sizes):,}"
    sentences = [
        f"{counted(len(study.readers), 'reader')} rated {counted(cases, 'case')}"
        f"{in_groups(study.groups.max() + 1, cases)}{conditions}.",
        f"Of the cases, {positives:,} were positive{label}.",
        "Each reader rated every case." if study.is_fully_crossed else
        f"The design is partly crossed: a reader rated {span} cases{' under a condition' * bool(conditions)}.",
        positive_ratings(study),
    ]  # fmt: skip
    if (model := study.model) and model.name:
        sentences.append(f"The model is {model.name}.")
    if model and model.decisions is not None:
        cut = "the decisions in its table" if model.threshold is None else f"a threshold of {model.threshold:.4g}"
        sentences.append(f"The model's sensitivity and specificity are those of {cut}.")
    return sentences


def _difference(row: pd.Series, subject: str) -> str:
    name = capitalised(PHRASES[row["metric"]])
    if np.isnan(row["p"]) and np.isnan(row["difference"]):
        return f"{name}: not compared, because {row['note']}."
    both = f"{name}: {number(row['estimate'])} against {number(row['reference_estimate'])}"
    if np.isnan(row["p"]):
        return f"{both}. There is no test: {row['note']}."
    test = p_equals(row["p"]) + f"; adjusted {p_equals(row['p_holm'])}" * bool(row["p_holm"] != row["p"])
    direction = f"It is {'higher' if row['difference'] > 0 else 'lower'} for {subject}"
    verdict = direction if row["p_holm"] < ALPHA else "No difference is shown"
    difference = with_interval(row["difference"], row["low"], row["high"], signed_digits(row))
    return f"{both}, a difference of {difference}, {test}. {verdict}."


def _estimates(rows: pd.DataFrame) -> str:
    own = rows[rows["metric"] != MATCHED]
    return listed(f"{PHRASES[row.metric]} {with_interval(row.estimate, row.low, row.high)}" for row in own.itertuples())
