"""Writes a plan into its run folder, and reads back what a later command can reuse."""

import platform
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cvrunner.audit import Finding
from cvrunner.audit.checks import Audit
from cvrunner.cohort.cohort import Cohort, data_fingerprint
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.model_ids import Design
from cvrunner.core.units import unit_noun
from cvrunner.core.versions import VERSION, installed_versions
from cvrunner.inputs.intake import Intake
from cvrunner.inputs.measurements import feature_moments
from cvrunner.plan.keys import Keys
from cvrunner.plan.permutations import PermutationTest, permutation_tests
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study, prepare
from cvrunner.runs.arms import record_arm
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.legacy.keys import KEYS_OF_FORMAT
from cvrunner.runs.record import FORMAT_VERSION, ArmRecord, FindingRecord, FoldRecord, PermutationRecord, RunRecord

PACKAGES = ("torch", "timm", "accelerate", "ray", "numpy", "scipy", "pandas", "scikit-learn", "statsmodels", "pillow")
# These settings change a report's numbers, but no fold. At their defaults they stay out of a run's identity.
ANALYSIS_KEYS = {"outcome", "learning_curve", "prevalence", "subgroup", "primary_metric", "margin", "refits"}
ANALYSIS_KEYS |= {
    "primary_method",
    "characteristics",
    "permutations",
    "date_column",
    "hold_out_from",
    "hold_out_latest",
}


def study_in_folder(design: Design, config: Config, cohort: Cohort | None = None) -> Study:
    """Returns the study that the config asks for, with the defaults that the run in its folder began with."""
    out = config.for_design(design).out_path
    if RunFolder(out).is_benchmark:
        raise InputError(f"{out} holds a benchmark of several targets. Give `targets`, or choose another --out.")
    study = prepare(design, config, cohort, config_in(out))
    if any(arm.is_joint for arm in study.arms):
        raise InputError("`joint` trains one network for several `targets`, and this study has none.")
    return study


def config_in(out: Path) -> Config | None:
    """Returns the config of the run that a folder holds, if it holds one."""
    record = RunFolder(out.absolute()).record()
    return record.config if record else None


def record_plan(plan: Plan, intake: Intake, hardware: dict[str, Any] | None, folder: RunFolder) -> RunRecord:
    """Writes run.json and the cohort. Without `hardware`, as when nothing is trained, the last command's stands."""
    study, config, cohort, previous = plan.study, plan.config, intake.cohort, folder.record()
    asked = study.declared, config.primary_metric, config.margin
    if previous and (previous.primary_comparisons, previous.config.primary_metric, previous.config.margin) == asked:
        in_advance = previous.declared_before_training
    else:
        in_advance = not folder.has_folds()
    analysis = config.model_dump(include=ANALYSIS_KEYS, exclude_defaults=True)
    if further := config.operating_point[bool(config.deciding_point) :]:
        analysis["operating_point"] = [point.model_dump() for point in further]
    backbones = {arm.name: arm.input.backbone for arm in plan.arms if arm.input.backbone}
    arms = {name: ArmRecord(columns=list(study.columns.get(name, []))) for name in study.arm_set.arms}
    for arm in plan.arms:
        arms[arm.name] = record_arm(arm, arms[arm.name].columns, plan.target, unit_noun(plan.images), plan.precision)
    arms |= {name: arms[name].model_copy(update={"penalty": each}) for name, each in study.penalties.items()}
    software = {"cvrunner": VERSION, "python": platform.python_version()}
    software |= installed_versions("optuna" for arm in plan.arms if arm.search and arm.search.algorithm == "optuna")
    record = RunRecord(
        begun_in_format=previous.begun_in_format if previous else FORMAT_VERSION,
        identity=fingerprint([fold.name for fold in plan.folds], study.declared, config.ece_bins, *analysis.items()),
        design=study.design,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        config=config.with_absolute_paths(),
        working_directory=Path.cwd(),
        data_fingerprint=plan.data,
        intake_fingerprint=intake.fingerprint,
        classes=cohort.target.classes,
        kind=cohort.target.kind,
        target_settings=cohort.target.settings,
        label_words=cohort.label_words,
        spellings=cohort.spellings,
        site_column=cohort.site_column,
        is_table_alone=cohort.is_table_alone,
        characteristics=cohort.columns_named(config.characteristics),
        synthetic=cohort.synthetic,
        bit_depth=intake.scale.depth,
        notes=[*cohort.notes, *(study.warnings if config.arms else [])],
        left_out=cohort.left_out,
        audit=[FindingRecord(**asdict(finding)) for finding in intake.audit.findings],
        backbones=backbones,
        arms=arms,
        rules={rule.name: rule.traits for rule in study.rules},
        precision=plan.precision,
        primary=study.arm_set.primary,
        primary_comparisons=study.declared,
        declared_before_training=in_advance,
        folds=[FoldRecord.model_validate(fold, from_attributes=True) for fold in plan.folds],
        curve_folds=[FoldRecord.model_validate(fold, from_attributes=True) for fold in plan.curve_folds],
        first_held_out_date=study.cohort.first_held_out_date,
        permutations={test.arm: _permutation_record(test) for test in permutation_tests(plan)},
        packages=software | installed_versions([*PACKAGES, *(each.encoder for each in backbones.values())]),
        hardware=hardware or (previous.hardware if previous else {}),
    )
    folder.write_plan(record, cohort, plan.splits, intake.audit.duplicates)
    folder.write_feature_moments(feature_moments([arm.input for arm in plan.arms], plan.images, plan.input_rows))
    _keep_frozen_weights(plan, folder)
    return record


def _permutation_record(test: PermutationTest) -> PermutationRecord:
    return PermutationRecord(
        method=test.rule.name,
        metric=test.metric,
        batches=list(test.batches),
        groups_unmoved=test.shuffle.groups_unmoved,
        why_untested=test.why_untested,
    )


def _keep_frozen_weights(plan: Plan, folder: RunFolder) -> None:
    """A probe is nothing without its backbone, and the machine that predicts may have no model hub."""
    for arm in plan.arms if plan.config.keep_weights != "none" else ():
        backbone, weights = arm.input.backbone, arm.input.frozen_weights
        if backbone and weights and not folder.has_backbone(backbone.digest):
            folder.save_backbone(backbone.digest, weights.path.read_bytes())


def keys_of(folder: RunFolder) -> Keys:
    """Returns the keys and seeds of the format that the folder's run began in."""
    record = folder.record()
    return KEYS_OF_FORMAT.get(record.begun_in_format if record else FORMAT_VERSION, Keys)()


def recall_intake(cohort: Cohort, folder: RunFolder, intake_fingerprint: str) -> Intake | None:
    """Returns the folder's own intake, unless the images, their table or the settings for them have changed."""
    record, images, duplicates = folder.record(), folder.images(), folder.duplicates()
    if not record or record.intake_fingerprint != intake_fingerprint or images is None or duplicates is None:
        return None
    if data_fingerprint(images) != record.data_fingerprint:
        return None
    findings = [Finding(**each.model_dump()) for each in record.audit]
    audit = Audit(replace(cohort, images=images), findings, duplicates)
    return Intake(audit, record.scale, intake_fingerprint, is_recalled=True)
