"""Chooses the few metrics that sum up the primary model, each with its meaning in plain words."""

from dataclasses import dataclass

import numpy as np

from cvrunner.core.phrases import counted
from cvrunner.report.results import Results
from cvrunner.report.wording import ESTIMATE, capitalised, model_rows, number, percent
from cvrunner.targets.metrics import Metric, class_in_words

# Sensitivity and specificity can be traded for each other, so neither has a no-skill value of its own.
COUNTERPART = {"sensitivity": "specificity", "specificity": "sensitivity"}


@dataclass(frozen=True)
class HeadlineMetric:
    """The summary prints this estimate beside its interval and the score of a model without skill."""

    metric: Metric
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
    def no_skill_text(self) -> str:
        if np.isnan(self.no_skill):
            return ""
        other = COUNTERPART.get(self.metric.name)
        return f"no skill{f', at this {other}' if other else ''}: {self.printed(self.no_skill)}"

    def printed(self, value: float) -> str:
        return percent(value) if self.metric.is_percentage else number(value, self.metric.digits)

    def __str__(self) -> str:
        details = "; ".join(filter(None, [self.interval, self.no_skill_text]))
        return f"{self.name} {self.printed(self.estimate)}" + (f" ({details})" if details else "")


def headline_metrics(results: Results) -> list[HeadlineMetric]:
    """Returns the AUROC, and then the target's headline metrics, its proper score and the primary metric."""
    names = ["auroc", *results.target.headline_metrics, results.proper_score, results.primary_metric]
    return [_headline(results, results.target.metric(name)) for name in dict.fromkeys(names)]


def _headline(results: Results, metric: Metric) -> HeadlineMetric:
    clinical = results.clinical
    scores = clinical.scores_at_threshold(results.reference).set_index("metric")
    name, row, no_skill = metric.phrase, scores.loc[metric.name], clinical.no_skill_score(metric.name)
    meaning = metric.explain(results.classes, results.noun)
    if metric.name in COUNTERPART:
        group = class_in_words(results.classes[metric.name == "sensitivity"])
        meaning = f"The share of {group} {results.noun}s classified as such, at {results.decision_rule}."
        # Random decisions have a sensitivity and a specificity that sum to 1.
        no_skill = 1 - scores.loc[COUNTERPART[metric.name], "estimate"]
    elif metric.name == "auroc" and clinical.mean_site_auroc is not None:
        sites = model_rows(clinical.sites, results.reference).query("scope == 'site' and metric == 'auroc'")
        name, row = f"mean AUROC of {counted(sites['estimate'].count(), 'site')}", clinical.mean_site_auroc
    estimate, low, high = row[ESTIMATE]
    return HeadlineMetric(metric, name, estimate, low, high, no_skill, meaning)
