"""Learns from a cohort's pixels what its table cannot say: each image's hash, the bit depth and the audit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cvrunner.audit.checks import Audit, Finding, audit_cohort
from cvrunner.audit.duplicates import Look
from cvrunner.cohort.cohort import Cohort, data_fingerprint
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.core.phrases import counted, some
from cvrunner.core.progress import Progress
from cvrunner.engine.decoded import Decoded, decode_cohort
from cvrunner.engine.disk import require_space
from cvrunner.engine.on_node import SharedPixels
from cvrunner.plan.arms import least_crop_area
from cvrunner.plan.config import Config
from cvrunner.plan.study import Study
from cvrunner.runs.folder import RunFolder
from cvrunner.sources.decoding import decode_all, files_fingerprint
from cvrunner.sources.depth import Depths
from cvrunner.sources.pixel_cache import cache_bytes

# Raise it when a change to the audit or the bit depth alters what an intake finds, so that runs look again.
INTAKE_VERSION = 1


@dataclass(frozen=True)
class Intake:
    audit: Audit
    bit_depth: int
    fingerprint: str = ""  # of all that it follows from
    decoded: Decoded | None = None  # if the pixels were kept

    @property
    def cohort(self) -> Cohort:
        return self.audit.cohort


def inspect_cohort(cohort: Cohort, config: Config, keep: Callable[[int], Decoded] | None = None) -> Intake:
    """`keep` decodes the cohort at a bit depth. Without it the pixels are looked at and dropped."""
    depths = Depths.of(cohort.paths)
    bit_depth = config.intensity.depth if config.intensity else depths.of_cohort
    decoded = keep(bit_depth) if keep else None
    looks = decoded.looks if decoded else list(decode_all(cohort.paths, bit_depth, Look.of))
    if depths.peak.any():
        cohort = cohort.having(bit_depth=depths.needed)
    audit = audit_cohort(cohort, looks, config.duplicates == "join")
    if clipped := clipping(cohort, depths, bit_depth):
        audit = replace(audit, findings=[*audit.findings, Finding("Bit depth", True, clipped)])
    return Intake(audit, bit_depth, decoded=decoded)


def clipping(cohort: Cohort, depths: Depths, bit_depth: int) -> str:
    """A sentence on the images that have values above the depth; empty if none has."""
    names = cohort.images["image"][depths.peak > bit_depth]
    if names.empty:
        return ""
    return f"Values above {bit_depth} bits were read as white in {counted(len(names), 'image')}: {some(names, 5)}."


def take_in(study: Study, folder: RunFolder, progress: Progress) -> Intake:
    """Decodes the images only if they, their table or the settings for them differ from the folder's run."""
    config = study.config
    table = bytes_fingerprint(as_csv(study.cohort.images))
    settings = INTAKE_VERSION, config.duplicates, config.intensity and config.intensity.model_dump()
    name = fingerprint(settings, table, files_fingerprint(study.cohort.paths))
    intake = _recalled(study.cohort, name, folder)
    intake = intake or inspect_cohort(study.cohort, config, partial(_decode, study, folder, progress))
    return replace(intake, fingerprint=name)


def pixels_of(intake: Intake, study: Study, folder: RunFolder, progress: Progress) -> SharedPixels:
    """Decodes them now, if the intake did not."""
    decoded = intake.decoded or _decode(study, folder, progress, intake.bit_depth)
    if decoded.pixel_hashes != intake.cohort.images["pixel_hash"].tolist():
        raise InputError("Some images changed while this command was reading them. Repeat it.")
    return decoded.shared


def _decode(study: Study, folder: RunFolder, progress: Progress, bit_depth: int) -> Decoded:
    size, area = study.config.image_size, min(least_crop_area(arm.settings, arm.learner) for arm in study.arms)
    require_space(folder, cache_bytes(len(study.cohort.images), size), "The decoded images need")
    progress.say("Decoding the images.")
    return decode_cohort(study.cohort, bit_depth, size, area, folder.scratch.inputs)


def _recalled(cohort: Cohort, name: str, folder: RunFolder) -> Intake | None:
    record, images, duplicates = folder.record(), folder.images(), folder.duplicates()
    if not record or record.intake_fingerprint != name or images is None or duplicates is None:
        return None
    if data_fingerprint(images) != record.data_fingerprint:
        return None
    findings = [Finding(each.check, each.found, each.text) for each in record.audit]
    return Intake(Audit(replace(cohort, images=images), findings, duplicates), record.bit_depth)
