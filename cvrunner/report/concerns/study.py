"""Finds the concerns that a study's record shows: the audit's findings, the notes on its tables, and its settings."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.audit import SITE_CHECK, SITES_KEPT_APART
from cvrunner.core.model_ids import model_name
from cvrunner.core.phrases import quoted
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.report.concerns.concern import Concern
from cvrunner.report.patient_ids import without_ids
from cvrunner.report.wording import capitalised
from cvrunner.runs.legacy.upgrade import has_sites_as_groups
from cvrunner.runs.record import FindingRecord

if TYPE_CHECKING:
    from cvrunner.report.results import Results

MAGNIFICATION_CHECK = "Magnification mix"
# These notes say how the files were read, or that rows were left out as the user asked, which the flow diagram shows.
ROUTINE_NOTE = re.compile(
    r"Left out [\d,]+ \w+, because (the label is |`.*` is not )|Left out [\d,]+ files? of other types"
    r"|Read [\d,]+ files? as |[\d,]+ files? had the name and pixels of another"
)
USUAL_AUDIT_ADVICE = "Correct the cohort if that is a mistake; if it is not, say so in the paper."
SHORTCUT_ADVICE = "Say so in the paper, and test the model on patients for whom that does not hold."
# This is for a finding that has no `advice` of its own.
AUDIT_ADVICE = {
    **dict.fromkeys(
        ("Image size", "Bag size", "Technical traits", "Scan geometry", MAGNIFICATION_CHECK), SHORTCUT_ADVICE
    ),
    "Mask volume": "Compare the model with an arm that has the volume as its column.",
    **dict.fromkeys(("Patient columns", "Contrast"), ""),  # their texts end with advice
    "Bit depth": "Check `intensity`, unless those values mean nothing.",
    SITE_CHECK: SITES_KEPT_APART,  # an earlier cvrunner examined only the sites that a flag named
}


def audit_findings(results: "Results") -> Iterator[Concern]:
    for finding in results.record.audit:
        if finding.found:
            advice = finding.advice or AUDIT_ADVICE.get(finding.check, USUAL_AUDIT_ADVICE)
            with_ids = results.nouns.reworded(_with_magnification_noun(results, finding)[1])
            yield Concern(printed_finding(results, finding)[1], advice, with_ids)


def notes(results: "Results") -> Iterator[Concern]:
    reworded = results.nouns.reworded
    for note in results.notes:
        if not (results.run and ROUTINE_NOTE.match(note)):
            yield Concern(reworded(note if results.patient_ids else without_ids(note)), text_with_ids=reworded(note))


def routine_notes(results: "Results") -> list[str]:
    """Returns the notes that are no cause for concern, which the page has in its appendix."""
    routine = (note for note in results.notes if ROUTINE_NOTE.match(note))
    return [results.nouns.reworded(note if results.patient_ids else without_ids(note, "run.json")) for note in routine]


def printed_finding(results: "Results", finding: FindingRecord) -> tuple[str, str]:
    """Returns the name and the result of one of the audit's checks, as the page shows them."""
    check, text = _with_magnification_noun(results, finding)
    text = without_ids(text) if finding.found and not results.patient_ids else text
    parts = [text] if finding.found else text.split(": ")  # a check that found nothing lists no files
    return results.nouns.reworded(check), ": ".join(map(results.nouns.reworded, parts))


def _with_magnification_noun(results: "Results", finding: FindingRecord) -> tuple[str, str]:
    """Returns a check's name and result, with the study's word for a magnification."""
    if finding.check != MAGNIFICATION_CHECK:
        return finding.check, finding.text
    check = f"{capitalised(results.run_results.magnification_noun)} mix"
    # The audit stores a shortcut that it found as a sentence whose subject is the name of the check.
    return check, check + finding.text.removeprefix(finding.check) if finding.found else finding.text


def late_declaration(results: "Results") -> Iterator[Concern]:
    if results.declared and not results.record.declared_before_training:
        yield Concern(
            "The primary comparisons, or their metric or margin, were declared after this folder held results.",
            "Read them as exploratory, and confirm them on other patients.",
        )


def sites_as_groups(results: "Results") -> Iterator[Concern]:
    if has_sites_as_groups(results.record):
        yield Concern(
            f"An earlier cvrunner stored `{results.record.config.group_by}` in place of this run's groups, so the "
            "statistics count its values as their sample.",
            "Repeat the run's command to correct that; it trains nothing again.",
        )


def missing_refits(results: "Results") -> Iterator[Concern]:
    stored = results.stored
    is_older = not any(arm.settings for arm in stored.record.arms.values())
    wanted = stored.record.design == "cv" and results.pairs and results.predictions.group_count >= FEW_GROUPS
    has_probes = any(arm.learner == "probe" for arm in stored.record.arms.values())
    if is_older and wanted and has_probes and not stored.refits:
        yield Concern(
            "An earlier cvrunner stored this run without refits, so its comparisons use a less powerful test.",
            "Repeat the run's command to add them; it trains no network again.",
        )


def unused_labels(results: "Results") -> Iterator[Concern]:
    stored = results.stored
    config, models = stored.record.config, results.predictions.probabilities
    known: set[str | None] = {*results.target.classes, *map(model_name, models), *chain(*models)}
    known |= {*stored.images, config.label_column, config.magnification_column, *config.subgroup}
    known |= {config.event_column, "unit", *stored.record.spellings, *stored.record.spellings.values()}
    if results.target.predicts_classes:
        known |= set(map(str, results.target.classification.written_labels(np.arange(len(results.classes)))))
    known |= {*stored.magnifications, *results.sites_held_out}
    known |= {column for arm in stored.record.arms.values() for column in arm.columns}
    known |= set(() if stored.columns is None else stored.columns)
    known |= {*stored.additions.columns, config.date_column}
    if unused := [key for key in results.labels if key not in known]:
        yield Concern(
            f"`labels` names {quoted(unused)}, which is no arm, method, class or column of this run.",
            "Check the spelling.",
        )
