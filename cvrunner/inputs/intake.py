"""Learns from a cohort's files what its table cannot say: each row's hash, the bit depth and the audit's findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.audit.checks import (
    Audit,
    audit_cohort,
    duplicate_finding,
    id_finding,
    join_duplicate_groups,
    label_findings,
)
from cvrunner.cohort.cohort import Cohort, feature_size_column
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.inputs.images import Images
from cvrunner.inputs.images.decoding import audit_images, new_image_summaries
from cvrunner.inputs.interface import Input, Manifest
from cvrunner.inputs.measurements import pixel_columns
from cvrunner.inputs.workspace import Workspace
from cvrunner.sources.decoding import files_fingerprint
from cvrunner.sources.scaling import IntensityScale

# Raise it when a change to the audit or the bit depth alters what an intake finds, so that runs look again.
INTAKE_VERSION = 5


@dataclass(frozen=True)
class Intake:
    audit: Audit
    scale: IntensityScale
    fingerprint: str = ""  # of all that it follows from
    is_recalled: bool = False  # from an earlier command, so that no image was decoded

    @property
    def cohort(self) -> Cohort:
        return self.audit.cohort


def load_inputs(
    inputs: Sequence[Input],
    workspace: Workspace,
    keep_pixels: bool = True,
    recall: Callable[[str], Intake | None] = lambda _: None,
) -> Intake:
    """Indexes and audits the inputs, and leaves the audited cohort and the scale in the workspace.

    `recall` may return the intake of an earlier command by its fingerprint, which spares decoding the images.
    """
    cohort, join = workspace.cohort, workspace.config.duplicates == "join"
    manifests = _index_stored_features(inputs, workspace, keep_pixels)
    if cohort.is_table_alone:
        intake = Intake(_audit_table(cohort), IntensityScale())
    elif not cohort.has_image_files:
        intake = Intake(_audit_features(cohort, manifests, join, None), IntensityScale())
    elif recalled := recall(name := _fingerprint(workspace, manifests)):
        intake = recalled
    else:
        shapes = [each.pixel_shape for each in inputs if isinstance(each, Images) and keep_pixels]
        audit = audit_images(workspace, shapes[0] if shapes else None)
        intake = Intake(_audit_features(cohort, manifests, join, audit) if manifests else audit, workspace.scale, name)
    workspace.cohort, workspace.scale = intake.cohort, intake.scale
    return intake


class NewRows:
    """These are the indexed rows of a cohort that a trained model is to score."""

    def __init__(self, inputs: Sequence[Input], workspace: Workspace) -> None:
        self._cohort, self._manifests = workspace.cohort, _index_stored_features(inputs, workspace)
        shapes = [each.pixel_shape for each in inputs if isinstance(each, Images)]
        has_files = self._cohort.has_image_files
        self._summaries = new_image_summaries(workspace, shapes[0] if shapes else None) if has_files else []

    @property
    def contents(self) -> dict[str, tuple[str, Manifest]]:
        """Each kind of content, as in `an image's pixels`, has its column of hashes in a run, and these rows' own."""
        of_pixels = Manifest([each.pixel_hash for each in self._summaries], [each.is_blank for each in self._summaries])
        of_features = {f"a {each.noun} of {each.arm}": (each.hash_column, own) for each, own in self._manifests.items()}
        return ({"an image's pixels": ("pixel_hash", of_pixels)} if self._summaries else {}) | of_features

    @property
    def measured(self) -> Cohort:
        """This is the cohort with each row's hashes and measurements."""
        columns: dict[str, Any] = {column: manifest.hashes for column, manifest in self.contents.values()}
        sizes = {feature_size_column(each.arm): own.sizes for each, own in self._manifests.items()}
        columns |= {name: values for name, values in sizes.items() if values is not None}
        for each, own in self._manifests.items():
            columns |= arm_columns(each, own)
        return self._cohort.with_columns(**columns, **(pixel_columns(self._summaries) if self._summaries else {}))

    def audit(self) -> Audit:
        """Makes a study's checks, and joins the groups of patients who share a row."""
        cohort = self.measured
        of_pixels = audit_cohort(cohort, self._summaries, join=True) if self._summaries else None
        if self._manifests:
            return _audit_features(cohort, self._manifests, True, of_pixels)
        return of_pixels or _audit_table(cohort)


def _index_stored_features(inputs: Sequence[Input], workspace: Workspace, keep: bool = True) -> dict[Input, Manifest]:
    """Indexes all inputs but the images, which every arm shares. One error names the faults of all of them."""
    manifests, errors = {}, []
    for each in inputs:
        each.announce(workspace, keep)
    for each in (each for each in inputs if not isinstance(each, Images)):
        try:
            manifests[each] = each.index(workspace)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))
    return manifests


def arm_columns(own: Input, manifest: Manifest) -> dict[str, np.ndarray]:
    return {f"{name}:{own.arm}": values for name, values in manifest.columns.items()}


def _fingerprint(workspace: Workspace, manifests: dict[Input, Manifest]) -> str:
    cohort, config = workspace.cohort, workspace.config
    tables = [bytes_fingerprint(as_csv(each)) for each in (cohort.images, cohort.patient_columns) if each is not None]
    intensity = config.intensity and config.intensity.model_dump()
    settings = (
        INTAKE_VERSION,
        config.duplicates,
        cohort.target.kind,
        cohort.target.classes,
        cohort.site_column,
        intensity,
    )
    features = [(each.arm, list(manifest.hashes)) for each, manifest in manifests.items()]
    return fingerprint(settings, tables, files_fingerprint(cohort.paths), *features)


def _audit_table(cohort: Cohort) -> Audit:
    # Every run's images.parquet has this column. The columns' own values are part of each fold's key.
    cohort = cohort.with_columns(pixel_hash="")
    no_pairs = _shared_rows(cohort.images[:0], Manifest([], []))
    return Audit(cohort, [id_finding(cohort), *label_findings({}, cohort)], no_pairs)


def _audit_features(cohort: Cohort, manifests: dict[Input, Manifest], join: bool, of_pixels: Audit | None) -> Audit:
    """Looks for rows that patients share, and for sizes that give the label away."""
    first = next(iter(manifests))
    # Every run's images.parquet has this column. Without image files it holds the first arm's hashes.
    cohort = of_pixels.cohort if of_pixels else cohort.with_columns(pixel_hash=manifests[first].hashes)
    sizes = {each.arm: manifest.sizes for each, manifest in manifests.items() if manifest.sizes is not None}
    for each, manifest in manifests.items():
        size = {feature_size_column(each.arm): sizes[each.arm]} if each.arm in sizes else {}
        cohort = cohort.with_columns(**{each.hash_column: manifest.hashes}, **size, **arm_columns(each, manifest))

    pairs = pd.concat([_shared_rows(cohort.images, manifest) for manifest in manifests.values()]).drop_duplicates()
    identical, blank = (pairs[pairs["kind"] == kind] for kind in ("identical", "blank"))
    cohort, consequence = join_duplicate_groups(cohort, identical, join)
    noun = first.noun
    shortcuts = {f"{noun.capitalize()} size": np.log(pd.DataFrame(sizes))} if sizes else {}
    shortcuts |= {check: values for each in reversed(manifests.values()) for check, values in each.shortcuts.items()}
    findings = [
        *dict.fromkeys(finding for each in manifests.values() for finding in each.findings),
        duplicate_finding(f"Identical {noun}s", identical, f"identical {noun}", consequence),
        duplicate_finding(
            f"Blank {noun}s", blank, f"blank {noun}", "Each holds one value throughout, and joins no groups."
        ),
        *label_findings(shortcuts, cohort, of_table=False),
    ]
    if not of_pixels:
        findings += [id_finding(cohort), *label_findings({}, cohort)]
        return Audit(cohort, findings, pairs.reset_index(drop=True), shortcuts)
    duplicates = pd.concat([of_pixels.duplicates, pairs], ignore_index=True)
    return Audit(
        cohort, [*of_pixels.findings, *findings], duplicates, of_pixels.shortcuts | shortcuts, of_pixels.traits
    )


def _shared_rows(images: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """Returns each copy beside the first row of its content, as `shared_images` does."""
    rows = images[["image", "patient"]].assign(kind=np.where(manifest.is_blank, "blank", "identical"))
    first = rows.groupby(np.array(manifest.hashes)).transform("first")
    pairs = first[["kind", "image", "patient"]].assign(other_image=rows["image"], other_patient=rows["patient"])
    return pairs[pairs["patient"] != pairs["other_patient"]].assign(similarity=1.0)
