"""Concerns that the held-out scores raise."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.report.concerns.concern import Concern
from cvrunner.report.names import metric_name
from cvrunner.report.wording import metric_of, number

if TYPE_CHECKING:
    from cvrunner.report.results import Results


def few_groups(results: "Results") -> Iterator[Concern]:
    if (groups := results.predictions.group_count) < FEW_GROUPS:
        yield Concern(
            f"Only {groups} groups were scored; below {FEW_GROUPS}, the intervals and p-values are rough.",
            "Report this as a pilot study.",
        )


def useless_probabilities(results: "Results") -> Iterator[Concern]:
    metric = results.proper_score
    score, no_skill = metric_of(results, results.reference, metric)["estimate"], results.clinical.without_skill(metric)
    if score >= no_skill > 0:
        advice = "Do not read them as risks."
        if results.run and results.run.stored.record.config.calibration != "affine":
            advice += " If the AUROC is good, try `calibration: affine`."
        yield Concern(
            f"The probabilities of {results.names.model(results.reference)} are no better than giving every "
            f"{results.noun} the same ones: the {metric_name(metric)} is {number(score)}, and {number(no_skill)} "
            "with no skill.",
            advice,
        )


def pooled_sites(results: "Results") -> Iterator[Concern]:
    if not results.of_run.sites_held_out:
        return
    pooled = number(metric_of(results, results.reference, "auroc")["estimate"])
    cause = "Each site was scored by other models, so pooling mixes skill with differences between sites."
    if (mean := results.clinical.over_sites("mean")) is None:
        text = f"No site has an AUROC of its own, as each holds one class. Pooled, it is {pooled}."
        yield Concern(
            f"{text} {cause}", "Report each site's share of right calls, and do not rest a claim on the pooled AUROC."
        )
    else:
        text = f"The sites' own AUROCs average {number(mean['estimate'])}, and pooling them gives {pooled}."
        yield Concern(f"{text} {cause}", "Report the sites' mean and spread. The curves and comparisons are pooled.")
