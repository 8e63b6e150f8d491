"""The few measures that sum up the primary model, each with its meaning in plain words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.report.names import metric_name
from cvrunner.report.results import Results
from cvrunner.report.wording import capitalised, metric_of, number, percent, rows_of

SHARES = ("sensitivity", "specificity", "accuracy", "balanced_accuracy")
OTHER_HALF = {"sensitivity": "specificity", "specificity": "sensitivity"}
MEANINGS = {
    "brier": "The mean squared error of the probabilities. Lower is better.",
    "nll": "The error of the probabilities, hardest on confident mistakes. Lower is better.",
    "rps": "The error of the probabilities, in which a distant class costs more. Lower is better.",
    "accuracy": "The share of {noun}s given the right class.",
    "balanced_accuracy": "The share of each class that was found (its sensitivity), averaged over the classes.",
    "quadratic_kappa": "Agreement with the true class beyond chance; distant errors cost more. 1 is perfect.",
}


@dataclass(frozen=True)
class Measure:
    metric: str
    name: str  # as it stands within a sentence
    estimate: float
    low: float
    high: float
    no_skill: float
    meaning: str

    @property
    def title(self) -> str:
        return capitalised(self.name)

    @property
    def interval(self) -> str:
        return "" if np.isnan(self.low) else f"{self.printed(self.low)} to {self.printed(self.high)}"

    @property
    def without_skill(self) -> str:
        if np.isnan(self.no_skill):
            return ""
        other = OTHER_HALF.get(self.metric)
        return f"no skill{f', at this {other}' if other else ''}: {self.printed(self.no_skill)}"

    def printed(self, value: float) -> str:
        if self.metric in SHARES:
            return percent(value)
        return number(value, 2 if self.metric in ("auroc", "quadratic_kappa") else 3)

    def __str__(self) -> str:
        beside = [self.interval, self.without_skill]
        bracket = f" ({'; '.join(filter(None, beside))})" if any(beside) else ""
        return f"{self.name} {self.printed(self.estimate)}{bracket}"


def measures_of(results: Results) -> list[Measure]:
    """The AUROC comes first."""
    plain = {"binary": [], "multiclass": ["accuracy"], "ordinal": ["quadratic_kappa"]}[results.target.kind]
    if not results.target.is_binary:
        plain.append("balanced_accuracy")
    plain += [results.proper_score, *(["accuracy"] if results.primary_metric == "accuracy" else [])]
    decisions = _sensitivity_and_specificity(results) if results.target.is_binary else []
    return [_auroc(results), *decisions, *(_plain(results, metric) for metric in dict.fromkeys(plain))]


def class_in_words(results: Results, label: int) -> str:
    """A class such as `1` needs a word before it."""
    name = results.classes[label]
    return name if name[:1].isalpha() else f"class {name}"


def _measure(metric: str, name: str, row: pd.Series, no_skill: float, meaning: str) -> Measure:
    return Measure(metric, name, row["estimate"], row["low"], row["high"], no_skill, meaning)


def _plain(results: Results, metric: str) -> Measure:
    name = {"balanced_accuracy": "balanced accuracy", "quadratic_kappa": "quadratic kappa"}.get(metric)
    row, no_skill = metric_of(results, results.reference, metric), results.clinical.without_skill(metric)
    return _measure(metric, name or metric_name(metric), row, no_skill, MEANINGS[metric].format(noun=results.noun))


def _auroc(results: Results) -> Measure:
    noun = results.noun
    meaning = f"How often a {noun} of one class gets a higher probability of it than the others, averaged over classes."
    if results.target.is_binary:
        negative, positive = (class_in_words(results, label) for label in (0, 1))
        meaning = f"Area under the ROC curve: how often {positive} scores above {negative}, in a pair of {noun}s."
    if (mean := results.clinical.over_sites("mean")) is not None:
        own = rows_of(results.clinical.sites, results.reference).query("scope == 'site' and metric == 'auroc'")
        return _measure("auroc", f"mean AUROC of {counted(own['estimate'].count(), 'site')}", mean, 0.5, meaning)
    return _measure("auroc", "AUROC", metric_of(results, results.reference, "auroc"), 0.5, meaning)


def _sensitivity_and_specificity(results: Results) -> list[Measure]:
    rows = rows_of(results.clinical.operating_points, results.reference).set_index("metric")
    where = "the chosen threshold" if len(results.thresholds) else "a threshold of 0.5"
    measures = []
    for label, metric in ((1, "sensitivity"), (0, "specificity")):
        meaning = f"The share of {class_in_words(results, label)} {results.noun}s called so, at {where}."
        # Calls made at random have a sensitivity and a specificity that sum to 1.
        no_skill = 1 - rows.loc[OTHER_HALF[metric], "estimate"]
        measures.append(_measure(metric, metric, rows.loc[metric], no_skill, meaning))
    return measures
