"""The checks that every run makes."""

from dataclasses import dataclass

import pandas as pd

from cvrunner.audit.duplicates import ImageSummary, shared_images
from cvrunner.audit.finding import Finding
from cvrunner.audit.patient_ids import shared_patient_ids
from cvrunner.audit.shortcuts import shortcut_findings
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.ids import alike_ids, rounded_ids
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import unit_names


@dataclass(frozen=True)
class Audit:
    cohort: Cohort  # with pixel_hash, and with its groups joined if that was wanted
    findings: list[Finding]
    duplicates: pd.DataFrame


def audit_cohort(cohort: Cohort, summaries: list[ImageSummary], join: bool) -> Audit:
    """Checks the cohort for duplicates, doubtful ids and shortcuts. `join` merges the groups that share an image."""
    cohort = cohort.having(pixel_hash=[summary.pixel_hash for summary in summaries])
    pairs = shared_images(cohort.images, summaries)
    identical, blank, near = (pairs[pairs["kind"] == kind] for kind in ("identical", "blank", "near"))
    apart = across_groups(identical, cohort)
    if join and apart:
        cohort = cohort.joining(identical["patient"], identical["other_patient"])
    outcome = "Their groups were joined." if join else "Their groups were not joined, so splits may leak."
    findings = [
        shared_finding(
            "Identical images", identical, "pixel-identical image", outcome if apart else "They share a group already."
        ),
        shared_finding(
            "Blank images", blank, "identical but blank image", "They say nothing of a patient, and join no groups."
        ),
        shared_finding(
            "Near-duplicates",
            near,
            "nearly identical image",
            "If they are copies, remove them or give those patients one group."
            if across_groups(near, cohort)
            else "They share a group already.",
        ),
        id_finding(cohort),
        *shortcut_findings(cohort, summaries),
    ]
    if patient_ids := shared_patient_ids(cohort):
        findings.append(Finding("PatientID", *patient_ids))
    return Audit(cohort, findings, pairs)


def across_groups(pairs: pd.DataFrame, cohort: Cohort) -> bool:
    """Returns whether the two patients of any pair are in different groups."""
    group = cohort.group_of
    return bool((group[pairs["patient"]].to_numpy() != group[pairs["other_patient"]].to_numpy()).any())


def shared_finding(check: str, pairs: pd.DataFrame, noun: str, consequence: str) -> Finding:
    """Returns the finding on the duplicates that patients share. `consequence` is its last sentence."""
    if pairs.empty:
        return Finding(check, False, "None across patients.")
    counts = pairs.value_counts(["patient", "other_patient"])
    who = truncated_list((f"{one} and {other} ({count:,})" for (one, other), count in counts.items()), 5, "; ")
    found = f"Patients share {counted(len(pairs), noun)}: {who}."
    return Finding(check, True, f"{found} {consequence} duplicates.csv lists the files.")


def id_finding(cohort: Cohort) -> Finding:
    images = cohort.images
    columns = [images[name] for name in ("patient", "group", cohort.site_column) if name]
    if "unit" in images and not images["unit"].equals(images["image"]):
        columns.append(unit_names(images))
    text = " ".join(filter(None, [alike_ids(*columns), rounded_ids(images["patient"])]))
    return Finding("Ids", bool(text), text or "No two differ only in case, spacing or zeros.")
