"""Finds the concerns about the sample, the ranking and the decisions of the model that the report leads with."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.core.phrases import counted, truncated_list
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.report.concerns.concern import Concern
from cvrunner.report.wording import number
from cvrunner.targets.metrics import class_in_words

if TYPE_CHECKING:
    from cvrunner.report.results import Results
    from cvrunner.report.summary import HeadlineMetric

# A class is almost never predicted if it is given at most this often for each patient who has it.
ALMOST_NEVER = 0.1
# A rarer class may go unpredicted by chance, and has a note of its own.
MIN_GROUPS_OF_CLASS = 5


def few_groups(results: "Results") -> Iterator[Concern]:
    if (groups := results.predictions.group_count) < FEW_GROUPS:
        yield Concern(
            results.grouped(f"Only {groups} groups were scored; below {FEW_GROUPS}, intervals and p-values are rough."),
            "Report this as a pilot study.",
        )


def pooled_sites(results: "Results") -> Iterator[Concern]:
    if not results.sites_held_out:
        return
    pooled = number(results.metric_row(results.primary_model, "auroc")["estimate"])
    cause = "Each site was scored by other models, so pooling mixes skill with differences between sites."
    if (mean := results.clinical.mean_of_sites) is None:
        text = f"No site has an AUROC of its own, as each holds one class. Pooled, it is {pooled}."
        yield Concern(f"{text} {cause}", "Report each site's accuracy, and do not rest a claim on the pooled AUROC.")
    else:
        text = f"The sites' own AUROCs average {number(mean['estimate'])}, and pooling them gives {pooled}."
        yield Concern(f"{text} {cause}", "Report the sites' mean and spread. The curves are pooled.")


def classes_never_predicted(results: "Results") -> Iterator[Concern]:
    data = results.predictions
    decisions, rare = data.decisions(results.primary_model), []
    for label, name in enumerate(results.classes):
        predicted, actual = (decisions == label).sum(axis=1).mean(), data.labels == label
        if predicted <= ALMOST_NEVER * actual.sum() and data.groups_among(actual) >= MIN_GROUPS_OF_CLASS:
            given = f"only {int(np.ceil(predicted)):,}" if predicted else "none"
            rare.append(f"{given} as {class_in_words(name)}, though {actual.sum():,} are")
    if rare:
        yield Concern(
            f"A class is never or almost never predicted. Of {counted(len(data.labels), results.noun)}, "
            f"{results.names.model(results.primary_model)} classifies {truncated_list(rare, 4, '; ')}.",
            _decision_advice(results),
        )


def _decision_advice(results: "Results") -> str:
    keys = results.target.analysis_keys
    if "grade_rule" in keys and results.run and results.record.config.grade_rule == "likeliest":
        return "A rare or middle grade is seldom the likeliest. Try `grade_rule: cut_points`, which suits an order."
    if "operating_point" not in keys:
        return "Judge such a class by its own AUROC and not by the accuracy, or join it with a similar class."
    if not results.run:
        return "Choose another threshold, on other patients than these. A run does so with `operating_point`."
    if results.record.config.deciding_point:
        return "Choose another `operating_point`: the ROC curve shows what the model can reach."
    return (
        "A threshold of 0.5 seldom suits a rare class. Let each fold choose its own, as with "
        "`operating_point: {sensitivity: 0.9}` or `operating_point: youden`."
    )


def near_chance(results: "Results", lead: "HeadlineMetric") -> list[str]:
    """Returns a caveat if the leading metric, such as the AUROC, shows little or no skill."""
    metric, chance = results.target.metric(results.target.discrimination_metric), lead.no_skill
    whose = f"the {metric.title}'s"
    if lead.high < chance:
        return [
            f"This is worse than chance: {whose} whole interval lies below {chance:g}. {_why_below_chance(results)}"
        ]
    if lead.low <= chance:
        level = "This is near chance" if abs(lead.estimate - chance) < metric.little_skill else "This could be chance"
        return [
            f"{level}: {whose} interval includes {chance:g}, so the study does not show that the model has any skill."
        ]
    if lead.estimate < chance + metric.little_skill:
        article = "a" if metric.title[0] not in "AR" else "an"
        score = f"{article} {metric.title} of {number(lead.estimate, 2)}"
        return [f"This is near chance: {score} is only a little above a guess's {chance:g}."]
    return []


def _why_below_chance(results: "Results") -> str:
    """A run learns from the labels that score it, so only predictions made elsewhere can have them reversed."""
    if results.imported:
        return (
            "Check that the labels are the right way round, and that the mix of outcomes is alike wherever "
            f"{results.noun}s were scored."
        )
    if results.run and results.record.site_column:
        return (
            "The sites were kept apart, so the model may have learned what tells its training sites apart. Report that "
            "it does not carry over to new sites."
        )
    return (
        f"That can happen where there is nothing to learn, or where the training and held-out {results.noun}s differ. "
        "Report it as no skill, and do not reverse the predictions."
    )
