"""Concerns about a run's cohort and plan."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cvrunner.core.model_ids import model_name
from cvrunner.core.phrases import quoted
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.report.concerns.concern import Concern

if TYPE_CHECKING:
    from cvrunner.report.results import Results


def audit_findings(results: "Results") -> Iterator[Concern]:
    for finding in results.of_run.stored.record.audit:
        if not finding.found:
            continue
        advice = "Correct the cohort if that is a mistake; if it is not, say so in the paper."
        if "alone predicts the label" in finding.text:
            advice = "Say so in the paper, and test the model on patients for whom that does not hold."
        elif finding.check == "Patient columns":
            advice = ""  # it gives its own
        yield Concern(results.of_run.in_its_words(finding.text), advice)


def late_declaration(results: "Results") -> Iterator[Concern]:
    record = results.of_run.stored.record
    if record.primary_comparisons and not record.declared_before_training:
        yield Concern(
            "The primary comparisons, or their metric or margin, were declared after this folder held results.",
            "Read them as exploratory, and confirm them on other patients.",
        )


def sites_as_groups(results: "Results") -> Iterator[Concern]:
    record = results.of_run.stored.record
    if record.has_sites_as_groups:
        yield Concern(
            f"An earlier cvrunner stored `{record.config.group_by}` in place of this run's groups, so the statistics "
            "count its values as their sample.",
            "Repeat the run's command to correct that; it trains nothing again.",
        )


def missing_refits(results: "Results") -> Iterator[Concern]:
    stored = results.of_run.stored
    is_older = not any(arm.settings for arm in stored.record.arms.values())
    wanted = stored.record.design == "cv" and results.pairs and results.predictions.group_count >= FEW_GROUPS
    if is_older and wanted and not stored.refits:
        yield Concern(
            "An earlier cvrunner stored this run without refits, so its comparisons use the older tests.",
            "Repeat the run's command to add the refits that its design allows; it trains no network again.",
        )


def unused_labels(results: "Results") -> Iterator[Concern]:
    stored = results.of_run.stored
    config, series = stored.record.config, results.predictions.probabilities
    known: set[str | None] = {
        *results.target.classes,
        *map(model_name, series),
        *(part for each in series for part in each),
    }
    known |= {*stored.images, config.label_column, config.magnification_column, *config.subgroup}
    known |= {"0", "1"} if results.target.is_binary else set()
    known |= {*stored.magnifications, *results.of_run.sites_held_out}
    known |= {column for arm in stored.record.arms.values() for column in arm.columns}
    known |= set(() if stored.columns is None else stored.columns)
    if unused := [key for key in results.labels if key not in known]:
        yield Concern(
            f"`labels` names {quoted(unused)}, which is no arm, method, class or column of this run.",
            "Check the spelling.",
        )
