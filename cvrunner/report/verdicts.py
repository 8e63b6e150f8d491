"""Puts the comparisons into words: each verdict, what it answers, and what the cohort could not show."""

import json
import re
from dataclasses import dataclass, field

import pandas as pd

from cvrunner.core.model_ids import model_name
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.evaluation.paired import FEW_REPEATS, NEEDED, NO_VERDICT, POOLED_RULES, WIDE_MARGIN
from cvrunner.report.results import Results
from cvrunner.report.wording import difference_in_words, number, p_equals, row_pair
from cvrunner.targets.metrics import Metric

VERDICTS = ("better", "worse", "equivalent", "non-inferior", "inconclusive", "identical", NO_VERDICT)
MAX_NAMED = 3
QUESTIONS = {
    "procedure": "the procedures: would the difference hold if each were trained anew on a cohort of this size?",
    "fitted models": "these fitted models only: training again might give another answer.",
}


@dataclass(frozen=True)
class Verdict:
    word: str
    pair: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.pair}: {self.word}. {self.evidence}"


@dataclass(frozen=True)
class Verdicts:
    declared: list[Verdict] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    how_to_declare: list[str] = field(default_factory=list)  # lines of config, which the last remark introduces
    heading: str = "Did one model do better?"


def describe_verdicts(results: Results) -> Verdicts:
    rows = results.verdict_rows
    if rows.empty:
        others = " The other methods add nothing here, so only the CSV files have them." if results.redundant else ""
        return Verdicts(remarks=[f"There is one model, so nothing was compared.{others}"])
    declared, others = rows[rows["family"] == "primary"], rows[rows["family"] != "primary"]
    if len(declared):
        remarks = [*question_answered(results, declared), *_exploratory(results, others)[:1]]
        return Verdicts([_verdict(results, row) for _, row in declared.iterrows()], remarks)
    remarks = [*_exploratory(results, others), *_limits(results, others), *question_answered(results, others)]
    remarks[0] = f"No comparison was declared beforehand, so all are exploratory. {remarks[0]}"
    if not results.run:
        return Verdicts(remarks=remarks)
    return Verdicts([], [*remarks, "To test one, declare it in the config before training:"], _declaration(results))


def question_answered(results: Results, rows: pd.DataFrame) -> list[str]:
    """Returns sentences on whether the tests of these rows are about procedures or about fitted models."""
    counts = rows.loc[rows["question"] != "", "question"].value_counts()
    if results.imported:
        return [f"{results.origin}, so the tests are about {QUESTIONS['fitted models']}"]
    if len(counts) == 1:
        return [f"The {'test is' if len(rows) == 1 else 'tests are'} about {QUESTIONS[counts.index[0]]}"]
    return [f"For {count} of them the test is about {QUESTIONS[question]}" for question, count in counts.items()]


def direction(metric: Metric) -> str:
    """Returns the clause that says which sign of a difference favours the first model."""
    return f"{'below' if metric.lower_is_better else 'above'} 0 favours the first"


def _verdict(results: Results, row: pd.Series) -> Verdict:
    metric, word = results.primary, row["verdict"]
    evidence = f"The difference in {metric.phrase} is {difference_in_words(row)}; {direction(metric)}"
    if pd.notna(row["p_adjusted"]):
        evidence += f"; {p_equals(row['p_adjusted'])}"
    sentences = [f"{evidence}."]
    if word == "identical":
        sentences = [f"They do equally well on every {results.noun}."]
    elif word == "equivalent":
        sentences.append(f"The whole interval lies within the margin of {results.margin:g}.")
    elif word == "non-inferior":
        sentences.append(f"The first is not worse by the margin of {results.margin:g} or more.")
    sentences += _limits(results, row.to_frame().T)
    return Verdict(word, results.names.pair(row_pair(row)), " ".join(sentences))


def _exploratory(results: Results, rows: pd.DataFrame) -> list[str]:
    """Returns a tally of the verdicts, followed by the clearest differences."""
    if rows.empty:
        return []
    counts, metric = rows["verdict"].value_counts(), results.primary
    tally = ", ".join(f"{counts[word]} {'with ' * (word == NO_VERDICT)}{word}" for word in VERDICTS if word in counts)
    kind = "other, exploratory comparison" if results.declared else "comparison"
    sentences = [f"Of {counted(len(rows), kind)} of the {metric.phrase}: {tally}."]
    for word in ("better", "worse"):
        found = [
            f"{results.names.pair(row_pair(row))}, difference {difference_in_words(row)}"
            for _, row in rows[rows["verdict"] == word].sort_values("p_adjusted", kind="stable").iterrows()
        ]
        if found:
            sentences.append(f"{word.capitalize()}: {truncated_list(found, MAX_NAMED, '; ')}.")
    return sentences


def _limits(results: Results, rows: pd.DataFrame) -> list[str]:
    """Returns what the rows without a clear verdict leave open, and why."""
    sentences, metric, margin = [], results.primary, results.margin
    if (rows["note"] == POOLED_RULES).any():
        sentences.append(
            "Between two methods of one arm, pooling the folds biases the AUROC, so there is no verdict. To get one, "
            "set `primary_metric: auroc_per_fold`."
        )
    rows = rows[rows["verdict"] == "inconclusive"]
    if len(wide := rows[rows["note"].str.contains(WIDE_MARGIN)]):
        most = wide["reference_skill"].max()
        skill = f"beats no skill by {'at most' if len(wide) > 1 else 'only'} {number(most)}"
        sentences.append(
            f"The margin of {margin:g} is too wide to show equivalence or non-inferiority: the reference "
            f"{skill if most > 0 else 'does not beat no skill'} in the {metric.phrase}, and a margin may give away at "
            "most half of that."
        )
    if len(rows) and len(wide) < len(rows):
        sentences.append(f"Inconclusive does not mean equivalent{_power(results, rows)}.")
    if len(limited := rows[rows["note"].str.contains(FEW_REPEATS)]):
        data = results.predictions
        sentences.append(
            f"With {counted(len(data.folds), 'repeat')}, the variance between folds has only {len(data.fold_rows) - 1} "
            f"degrees of freedom, however many {results.noun}s there are. More repeats would narrow "
            f"{'the interval' if len(rows) == 1 else counted(len(limited), 'interval')}."
        )
    return sentences


def _power(results: Results, rows: pd.DataFrame) -> str:
    """Returns a clause on the power of one comparison. Several differ too much for any one number to stand for them."""
    row = rows.iloc[0]
    if len(rows) > 1 or pd.isna(row["detectable"]):
        return ": each interval shows which differences remain possible" if len(rows) > 1 else ""
    if pd.isna(row["patients_needed"]):
        least = number(row["detectable"])
        return f": with 80 % power, this cohort could detect only a difference of about {least} or more"
    return (
        f": finding a difference of the margin, {results.margin:g}, with 80 % power would take about "
        f"{needed_in_words(row)} {results.noun}s"
    )


def needed_in_words(row: pd.Series) -> str:
    """Returns the interval of `patients_needed`, to two significant digits."""
    return " to ".join(f"{float(f'{row[end]:.2g}'):,.0f}" for end in NEEDED[1:])


def _declaration(results: Results) -> list[str]:
    """Returns example config lines. A pair chosen by its score would invite the mistake that declaring prevents."""
    rows = results.verdict_rows
    preference = 2 * results.is_between_arms(rows) + (rows["method"] == results.primary_model[1])
    method, reference = (_as_yaml(model_name(model)) for model in row_pair(rows.iloc[preference.argmax()]))
    return ["primary_comparisons:", f"  - {{method: {method}, reference: {reference}}}"]


def _as_yaml(text: str) -> str:
    return text if re.fullmatch(r"\w[\w./-]*", text) else json.dumps(text, ensure_ascii=False)
