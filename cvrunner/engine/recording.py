"""Writes a plan into its run folder."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from cvrunner.config.training import Training
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.versions import VERSION, installed_versions
from cvrunner.engine.intake import Intake
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import ArmRecord, FindingRecord, FoldRecord, RunRecord

PACKAGES = ("torch", "timm", "accelerate", "ray", "numpy", "scipy", "pandas", "scikit-learn", "statsmodels", "pillow")


def record_plan(plan: Plan, intake: Intake, hardware: dict[str, Any] | None, folder: RunFolder) -> RunRecord:
    """`hardware` is None where this command trains nothing, and the earlier command's then stands."""
    study, cohort, previous = plan.study, intake.cohort, folder.record()
    asked = study.declared, plan.config.primary_metric, plan.config.margin
    if previous and (previous.primary_comparisons, previous.config.primary_metric, previous.config.margin) == asked:
        in_advance = previous.declared_before_training
    else:
        in_advance = not folder.has_folds()
    root = plan.config.image_root
    software = {"cvrunner": VERSION, "python": platform.python_version()}
    networks = [plan.backbones[arm.name] for arm in plan.arms if not arm.has_bags]
    record = RunRecord(
        identity=fingerprint(
            [fold.name for fold in plan.folds], study.declared, plan.config.ece_bins, *_of_analysis(plan)
        ),
        design=study.design,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        # So that `predict` finds the images from any working directory
        config=plan.config.model_copy(update={"image_root": root.absolute() if root else None}),
        data_fingerprint=plan.data,
        intake_fingerprint=intake.fingerprint,
        classes=cohort.target.classes,
        kind=cohort.target.kind,
        label_words=cohort.label_words,
        site_column=cohort.site_column,
        synthetic=cohort.synthetic,
        bit_depth=intake.scale.depth,
        notes=[*cohort.notes, *(study.warnings if plan.config.arms else [])],
        left_out=cohort.left_out,
        audit=[FindingRecord(**asdict(finding)) for finding in intake.audit.findings],
        backbones=plan.backbones,
        arms={name: _arm_record(study, name) for name in study.arm_set.arms},
        rules={rule.name: rule.traits for rule in study.rules},
        precision=plan.precision,
        primary=study.arm_set.primary,
        primary_comparisons=study.declared,
        declared_before_training=in_advance,
        folds=[FoldRecord.model_validate(fold, from_attributes=True) for fold in plan.folds],
        curve_folds=[FoldRecord.model_validate(fold, from_attributes=True) for fold in plan.curve_folds],
        packages=software | installed_versions([*PACKAGES, *(each.encoder for each in networks)]),
        hardware=hardware or (previous.hardware if previous else {}),
    )
    folder.write_plan(record, cohort, plan.splits, intake.audit.duplicates)
    return record


def _of_analysis(plan: Plan) -> list[object]:
    """The other settings that change a report's numbers. At their defaults they stay out, as in stored runs."""
    keys = {"outcome", "learning_curve", "prevalence", "subgroup", "primary_metric", "margin", "refits"}
    return list(plan.config.model_dump(include=keys, exclude_defaults=True).items())


def _arm_record(study: Study, name: str) -> ArmRecord:
    columns = list(study.columns.get(name, []))
    if not (arm := next((arm for arm in study.arms if arm.name == name), None)):
        return ArmRecord(learner="columns", description="a regression on columns", frozen=True, columns=columns)
    settings = Training(**{key: getattr(arm.settings, key) for key in Training.model_fields})
    return ArmRecord(
        learner=arm.learner.name,
        description=arm.learner.description,
        frozen=arm.is_frozen,
        columns=columns,
        bags=arm.has_bags,
        settings=settings,
    )
