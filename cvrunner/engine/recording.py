"""Writes a plan into its run folder."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.versions import VERSION, installed_versions
from cvrunner.engine.intake import Intake
from cvrunner.plan.plan import Plan
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import ArmRecord, FindingRecord, FoldRecord, RunRecord

PACKAGES = ("torch", "timm", "accelerate", "ray", "numpy", "scipy", "pandas", "scikit-learn", "statsmodels", "pillow")


def record_plan(plan: Plan, intake: Intake, hardware: dict[str, Any] | None, folder: RunFolder) -> RunRecord:
    """`hardware` is None where this command trains nothing, and the earlier command's then stands."""
    study, cohort, previous = plan.study, intake.cohort, folder.record()
    if previous and previous.primary_comparisons == study.declared:
        in_advance = previous.declared_before_training
    else:
        in_advance = not folder.has_folds()
    software = {"cvrunner": VERSION, "python": platform.python_version()}
    record = RunRecord(
        identity=fingerprint([fold.name for fold in plan.folds], study.declared, plan.config.ece_bins),
        design=study.design,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        config=plan.config,
        data_fingerprint=plan.data,
        intake_fingerprint=intake.fingerprint,
        classes=cohort.outcome.classes,
        label_words=cohort.label_words,
        site_column=cohort.site_column,
        synthetic=cohort.synthetic,
        bit_depth=intake.scale.depth,
        notes=cohort.notes,
        left_out=cohort.left_out,
        audit=[FindingRecord(**asdict(finding)) for finding in intake.audit.findings],
        backbones=plan.backbones,
        arms={
            arm.name: ArmRecord(learner=arm.learner.name, description=arm.learner.description, frozen=arm.is_frozen)
            for arm in plan.arms
        },
        rules={rule.name: rule.traits for rule in study.rules},
        precision=plan.precision,
        primary=study.primary,
        primary_comparisons=study.declared,
        declared_before_training=in_advance,
        folds=[FoldRecord.model_validate(fold, from_attributes=True) for fold in plan.folds],
        packages=software | installed_versions(PACKAGES),
        hardware=hardware or (previous.hardware if previous else {}),
    )
    folder.write_plan(record, plan.images, plan.splits, intake.audit.duplicates)
    folder.write_patient_columns(cohort.patient_columns)
    return record
