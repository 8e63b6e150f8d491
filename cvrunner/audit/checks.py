"""The checks that every run makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.audit import Finding
from cvrunner.audit.duplicates import ImageSummary, duplicate_pairs
from cvrunner.audit.masks import mask_finding, mask_images
from cvrunner.audit.shortcuts import shortcut_finding, size_features, table_findings
from cvrunner.audit.technical_traits import finding_on
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.ids import rounded_ids_warning, similar_ids_warning
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import unit_names
from cvrunner.sources.decoding import map_files, scans_among
from cvrunner.sources.dicom import Dicom
from cvrunner.sources.interface import TechnicalTraits
from cvrunner.sources.scan import file_of

ONE_GROUP = "They share a group already."
REMOVE_COPIES = "If they are copies, remove them or give those patients one group."


@dataclass(frozen=True)
class Audit:
    cohort: Cohort  # with pixel_hash, and with its groups joined if that was wanted
    findings: list[Finding]
    duplicates: pd.DataFrame
    # A cohort without labels keeps what may predict one, for each row, so that a benchmark's targets can be checked.
    shortcuts: dict[str, pd.DataFrame] = field(default_factory=dict)
    traits: Sequence[TechnicalTraits] = ()


def audit_cohort(cohort: Cohort, summaries: list[ImageSummary], join: bool) -> Audit:
    """Checks the cohort for duplicates, doubtful ids and shortcuts. `join` merges the groups that share an image."""
    cohort = cohort.with_columns(pixel_hash=[summary.pixel_hash for summary in summaries])
    pairs = duplicate_pairs(cohort.images, summaries)
    masks = mask_images(cohort, summaries)
    # Unrelated patients' masks are often alike. But a cohort of nothing else, such as drawings, keeps its checks.
    if not masks.all():
        of_masks = pairs[["image", "other_image"]].isin(set(cohort.images["image"][masks])).any(axis=1)
        pairs = pairs.assign(kind=pairs["kind"].mask(of_masks, "mask"))
    identical, blank, near = (pairs[pairs["kind"] == kind] for kind in ("identical", "blank", "near"))
    cohort, consequence = join_duplicate_groups(cohort, identical, join)
    advice = REMOVE_COPIES if spans_groups(near, cohort) else ONE_GROUP
    shortcuts = {"Image size": size_features(summaries)}
    findings = [
        duplicate_finding("Identical images", identical, "pixel-identical image", consequence),
        duplicate_finding(
            "Blank images", blank, "identical but blank image", "They say nothing of a patient, and join no groups."
        ),
        duplicate_finding("Near-duplicates", near, "nearly identical image", advice),
        *([mask_finding(cohort, masks)] if masks.any() else []),
        id_finding(cohort),
        *label_findings(shortcuts, cohort),
        *filter(None, [patient_id_finding(cohort)]),
    ]
    return Audit(cohort, findings, pairs, shortcuts)


def label_findings(shortcuts: dict[str, pd.DataFrame], cohort: Cohort, of_table: bool = True) -> list[Finding]:
    """Returns whether these features, or the table's columns, predict the label. Without one there is no finding."""
    if "label" not in cohort.images:
        return []
    of_files = [shortcut_finding(check, features, cohort) for check, features in shortcuts.items()]
    return [*of_files, *(table_findings(cohort) if of_table else ())]


def audit_of_target(shared: Audit, cohort: Cohort, rows: np.ndarray) -> Audit:
    """Returns the audit of a labelled cohort, whose images are these rows of one that was audited without labels."""
    audited = shared.cohort.images.iloc[rows].reset_index(drop=True)
    cohort = cohort.with_columns(**audited[["group", *audited.columns.drop(cohort.images.columns, errors="ignore")]])
    shortcuts = {check: features.iloc[rows].reset_index(drop=True) for check, features in shared.shortcuts.items()}
    of_traits = [finding_on(cohort, [shared.traits[row] for row in rows])] if shared.traits else []
    return Audit(cohort, [*shared.findings, *label_findings(shortcuts, cohort), *of_traits], shared.duplicates)


def join_duplicate_groups(cohort: Cohort, identical: pd.DataFrame, join: bool) -> tuple[Cohort, str]:
    """Merges the groups that share these identical rows if `join` is set, and returns a sentence on what was done."""
    if not spans_groups(identical, cohort):
        return cohort, ONE_GROUP
    if not join:
        return cohort, "Their groups were not joined, so splits may leak."
    return cohort.merge_groups(identical["patient"], identical["other_patient"]), "Their groups were joined."


def spans_groups(pairs: pd.DataFrame, cohort: Cohort) -> bool:
    """Returns whether the two patients of any pair are in different groups."""
    group = cohort.group_of
    return bool((group[pairs["patient"]].to_numpy() != group[pairs["other_patient"]].to_numpy()).any())


def duplicate_finding(check: str, pairs: pd.DataFrame, noun: str, consequence: str) -> Finding:
    """Returns the finding on the duplicates that patients share. `consequence` is its last sentence."""
    if pairs.empty:
        return Finding(check, False, "None across patients.")
    counts = pairs.value_counts(["patient", "other_patient"]).items()
    who = truncated_list((f"{one} and {other} ({counted(count, 'pair')})" for (one, other), count in counts), 5, "; ")
    files = len({*pairs["image"], *pairs["other_image"]})
    found = f"Different patients have {counted(files, noun)}, in {counted(len(pairs), 'pair')}: {who}."
    return Finding(check, True, f"{found} {consequence} duplicates.csv lists the files.")


def id_finding(cohort: Cohort) -> Finding:
    images = cohort.images
    columns = [images[name] for name in ("patient", "group", cohort.site_column) if name]
    if "unit" in images and not images["unit"].equals(images["image"]):
        columns.append(unit_names(images))
    text = " ".join(filter(None, [similar_ids_warning(*columns), rounded_ids_warning(images["patient"])]))
    return Finding("Ids", bool(text), text or "No two differ only in case, spacing or zeros.")


def patient_id_finding(cohort: Cohort) -> Finding | None:
    """Returns whether two patients' DICOM files share a PatientID, or None for a cohort without DICOM.

    The PatientID itself never leaves this function.
    """
    paths = cohort.paths
    sources = {file: source for file, source in scans_among(paths).items() if isinstance(source, Dicom)}
    if not sources:
        return None

    def read(file: Path) -> tuple[Path, bytes]:
        with sources[file].reading_errors(file):
            return file, sources[file].patient_id(file)

    stated = dict(map_files(read, list(sources)))
    # Numbers in the order of the rows, so that not even the order of the output follows from the values.
    numbers = {value: number for number, value in enumerate(dict.fromkeys(filter(None, stated.values())))}
    if not numbers:
        return Finding("PatientID", False, "Not checked: no DICOM file states one.", checked=False)
    rows = cohort.images.assign(header=pd.Series([stated.get(file_of(path)) for path in paths]).map(numbers))
    rows = rows.dropna(subset="header").drop_duplicates(["header", "patient"])
    shared = [sharing for _, sharing in rows[rows.duplicated("header", keep=False)].groupby("header")]
    if not shared:
        return Finding("PatientID", False, "No two patients' DICOM files share one.")
    who = truncated_list((truncated_list(sharing["patient"], 5) for sharing in shared), 5, "; ")
    advice = (
        "If they are one person, give them one id or one group, or splits will leak. "
        "An anonymiser may also have given everyone the same."
        if any(sharing["group"].nunique() > 1 for sharing in shared)
        else ONE_GROUP
    )
    text = f"The DICOM files of different patients share {counted(len(shared), 'PatientID')}: {who}. {advice}"
    return Finding("PatientID", True, text)
