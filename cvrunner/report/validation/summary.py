"""Writes the first screen of an external validation."""

from dataclasses import replace

import numpy as np

from cvrunner.core.phrases import counted
from cvrunner.report.concerns.scores import near_chance
from cvrunner.report.summary import SYNTHETIC, HeadlineMetric, Summary, class_counts, headline_metrics, scored_by
from cvrunner.report.validation.concerns import shift_in_words
from cvrunner.report.validation.results import CohortResults, Validation
from cvrunner.report.verdicts import Verdicts, describe_verdicts
from cvrunner.report.wording import listed, number


def development_metrics(validation: Validation) -> list[HeadlineMetric]:
    """Returns the development study's headline metrics, of the model that the validation leads with."""
    first = validation.first
    return [
        HeadlineMetric(first.target.metric(each.metric), **each.model_dump(exclude={"metric"}), meaning="")
        for each in validation.development.of(first.primary_model).scores
    ]


def main_figures(validation: Validation) -> list[str]:
    """Returns the terminal's lines on each cohort's headline metrics, and then on the development study's."""
    development, lines = validation.development, []
    for each in validation.cohorts:
        lines += [validation.titled(each, f"{scored_by(each, 'the model')}, with 95 % intervals:")]
        lines += [f"  {metric}" for metric in headline_metrics(each)]
    lines.append(f"In the development study's {development.design}, on {development.scored}:")
    return [*lines, *(f"  {metric}" for metric in development_metrics(validation))]


def validation_lines(validation: Validation) -> list[str]:
    """Returns the whole first screen as lines of plain text."""
    summary = validation_summary(validation)
    verdicts = summary.verdicts
    return [*summary.task, *main_figures(validation), *summary.caveats, *map(str, verdicts.declared), *verdicts.remarks]


def validation_summary(validation: Validation) -> Summary:
    first, cohorts, development = validation.first, validation.cohorts, validation.development
    task = [
        f"A locked model scored {listed(map(_cohort_in_words, cohorts))}, and was not trained again.",
        f"The model is {development.of(first.primary_model).description}.",
        development.task[0],
        members_in_words(validation),
    ]
    is_synthetic = first.record.synthetic or any(each.labelled.synthetic for each in cohorts)
    caveats = [SYNTHETIC] if is_synthetic else []
    declared, remarks = [], []
    for each in cohorts:
        lead, verdicts = headline_metrics(each)[0], describe_verdicts(each)
        caveats += [validation.titled(each, text) for text in near_chance(each, lead)]
        declared += [replace(verdict, pair=validation.titled(each, verdict.pair)) for verdict in verdicts.declared]
        texts = [
            *_drop(validation, lead),
            shift_in_words(each),
            *(verdicts.remarks[:1] if not verdicts.declared and each.pairs else []),
        ]
        remarks.append(validation.titled(each, " ".join(texts)))
    kind = "Scores of patients seen in training" if any(each.cohort.seen for each in cohorts) else "External validation"
    metrics = headline_metrics(first) if len(cohorts) == 1 else []
    verdicts = Verdicts(declared, remarks, heading="What held up, and what differs")
    scored, has_groups = scored_by(first, "the model"), any(each.has_groups for each in cohorts)
    return Summary(kind, development.title, task, scored, metrics, caveats, verdicts, has_groups)


def members_in_words(validation: Validation) -> str:
    members = counted(validation.members, "member")
    if validation.model.is_exported:
        return f"It is the exported model, whose {members} and calibration were fitted on all of those."
    return f"It is the mean of {members} from that study's folds, and not one model fitted on all its patients."


def _cohort_in_words(results: CohortResults) -> str:
    total, counts = len(results.cohort.everyone.units), class_counts(results, results.predictions.labels)
    blank = total - len(results.predictions.ids)
    details = f"{counts}; {blank:,} without a label" if blank else counts
    return f"{counted(total, results.noun)} of {results.cohort.name} ({details})"


def _drop(validation: Validation, lead: HeadlineMetric) -> list[str]:
    """The cohorts are independent, so the interval of their difference follows from their own (Newcombe's method)."""
    earlier = development_metrics(validation)[0]
    if not earlier.estimate - lead.estimate > np.hypot(lead.high - lead.estimate, earlier.estimate - earlier.low):
        return []
    return [
        f"The {lead.metric.title} is below the development study's {number(earlier.estimate, 2)}, by more than chance "
        "usually gives. Look for differences in the patients, the devices and the labelling."
    ]
