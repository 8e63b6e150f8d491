"""Learns from a cohort's pixels and bags what its table cannot say: each row's hash, the bit depth and the audit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from cvrunner.audit.bag_checks import audit_bags
from cvrunner.audit.checks import Audit, audit_cohort
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.audit.finding import Finding
from cvrunner.cohort.cohort import Cohort, data_fingerprint
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.engine.bag_intake import copy_bytes, copy_name, shared_bags, survey_bags
from cvrunner.engine.decoded import Decoded, decode_cohort
from cvrunner.engine.disk import require_space
from cvrunner.engine.on_node import SharedItems, SharedPixels
from cvrunner.plan.arms import Arm, PixelShape
from cvrunner.plan.feature_folders import feature_folders
from cvrunner.plan.study import Study
from cvrunner.runs.folder import RunFolder
from cvrunner.sources.bags.bag_manifest import BagManifest
from cvrunner.sources.decoding import decode_all, files_fingerprint
from cvrunner.sources.depth import Depths
from cvrunner.sources.pixel_cache import cache_bytes
from cvrunner.sources.scaling import CHOOSE_A_SCALE, Scale

# Raise it when a change to the audit or the bit depth alters what an intake finds, so that runs look again.
INTAKE_VERSION = 3


@dataclass(frozen=True)
class Intake:
    audit: Audit
    scale: Scale
    fingerprint: str = ""  # of all that it follows from
    decoded: Decoded | None = None  # if the pixels were kept
    surveys: Mapping[str, BagManifest] = field(default_factory=dict)  # of each arm that reads bags

    @property
    def cohort(self) -> Cohort:
        return self.audit.cohort


Keep = Callable[[Scale], Decoded]


def inspect_cohort(cohort: Cohort, config: Config, progress: Progress, keep: Keep | None = None) -> Intake:
    """`keep` decodes the cohort under a scale. Without it the pixels are looked at and dropped."""
    return _inspect(cohort, config, survey_bags(cohort.images["image"], feature_folders(config), progress), keep)


def _inspect(cohort: Cohort, config: Config, surveys: Mapping[str, BagManifest], keep: Keep | None) -> Intake:
    join = config.duplicates == "join"
    if not cohort.has_image_files:
        return Intake(audit_bags(cohort, surveys, join), Scale(), surveys=surveys)
    intake = _inspect_pixels(cohort, config, keep)
    return (
        replace(intake, audit=audit_bags(cohort, surveys, join, intake.audit), surveys=surveys) if surveys else intake
    )


def _inspect_pixels(cohort: Cohort, config: Config, keep: Keep | None) -> Intake:
    stated = config.intensity and config.intensity.scale
    depths = Depths.of(cohort.paths) if not stated or stated.is_by_depth else None
    scale = stated or Scale(depths.of_cohort if depths else 8)
    decoded = keep(scale) if keep else None
    summaries = decoded.summaries if decoded else list(decode_all(cohort.paths, scale, ImageSummary.of))
    if depths and depths.peak.any():
        cohort = cohort.having(bit_depth=depths.needed)
    audit = audit_cohort(cohort, summaries, config.duplicates == "join")
    findings = [*audit.findings, *scaling_findings(cohort, summaries, depths, scale)]
    return Intake(replace(audit, findings=findings), scale, decoded=decoded)


def scaling_findings(
    cohort: Cohort, summaries: list[ImageSummary], depths: Depths | None, scale: Scale
) -> Iterator[Finding]:
    """On the images that lose something as they become 8-bit."""
    names = cohort.images["image"]
    if depths and len(clipped := names[depths.peak > scale.depth]):
        which = f"{counted(len(clipped), 'image')}: {truncated_list(clipped, 5)}"
        yield Finding("Bit depth", True, f"Values above {scale.depth} bits were read as white in {which}.")
    if len(flat := names[[summary.flattened for summary in summaries]]):
        advice = f"To keep their contrast, {CHOOSE_A_SCALE}." if scale.is_by_depth else "Check `intensity`."
        yield Finding(
            "Contrast",
            True,
            f"Scaling leaves {counted(len(flat), 'image')} nearly flat: {truncated_list(flat)}. {advice}",
        )


def take_in(study: Study, folder: RunFolder, progress: Progress) -> Intake:
    """Decodes the images only if they, their table or the settings for them differ from the folder's run."""
    config = study.config
    surveys = survey_bags(study.cohort.images["image"], feature_folders(config), progress)
    if not study.cohort.has_image_files:
        return _inspect(study.cohort, config, surveys, None)
    tables = [
        bytes_fingerprint(as_csv(each))
        for each in (study.cohort.images, study.cohort.patient_columns)
        if each is not None
    ]
    settings = (
        INTAKE_VERSION,
        config.duplicates,
        study.cohort.target.classes,
        study.cohort.site_column,
        config.intensity and config.intensity.model_dump(),
    )
    bags = [(arm, survey.hashes) for arm, survey in surveys.items()]
    name = fingerprint(settings, tables, files_fingerprint(study.cohort.paths), *bags)
    intake = _recalled(study.cohort, name, folder)
    shapes = [arm.pixel_shape for arm in study.arms if not arm.has_bags]
    keep = partial(_decode, study, folder, progress, shapes[0]) if shapes else None
    intake = intake or _inspect(study.cohort, config, surveys, keep)
    return replace(intake, fingerprint=name, surveys=surveys)


def pixels_of(intake: Intake, study: Study, folder: RunFolder, progress: Progress, shape: PixelShape) -> SharedPixels:
    """Decodes them now, unless the intake did so in this shape."""
    decoded = intake.decoded
    if not decoded or decoded.shape != shape:
        decoded = _decode(study, folder, progress, shape, intake.scale)
    if decoded.pixel_hashes != intake.cohort.images["pixel_hash"].tolist():
        raise InputError("Some images changed while this command was reading them. Repeat it.")
    return decoded.shared


def bags_of(intake: Intake, folder: RunFolder, progress: Progress, arm: Arm) -> SharedItems:
    survey, inputs = intake.surveys[arm.name], folder.scratch.inputs
    if not arm.is_frozen and not inputs.exists(copy_name(arm.learner, survey)):
        require_space(folder, copy_bytes(arm.learner, survey), f"A working copy of the bags of {arm.name} needs")
        progress.say(f"Copying the bags of {arm.name} for training.")
    return shared_bags(arm.learner, survey, inputs)


def _decode(study: Study, folder: RunFolder, progress: Progress, shape: PixelShape, scale: Scale) -> Decoded:
    require_space(folder, cache_bytes(len(study.cohort.images), shape[0]), "The decoded images need")
    progress.say("Decoding the images.")
    return decode_cohort(study.cohort, scale, shape, folder.scratch.inputs)


def _recalled(cohort: Cohort, name: str, folder: RunFolder) -> Intake | None:
    record, images, duplicates = folder.record(), folder.images(), folder.duplicates()
    if not record or record.intake_fingerprint != name or images is None or duplicates is None:
        return None
    if data_fingerprint(images) != record.data_fingerprint:
        return None
    findings = [Finding(**each.model_dump()) for each in record.audit]
    return Intake(Audit(replace(cohort, images=images), findings, duplicates), record.scale)
