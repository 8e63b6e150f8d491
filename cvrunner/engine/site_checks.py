"""Checks a study's sites before it trains, and afterwards measures the drop with the features that it has by then."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import cast

import pandas as pd

from cvrunner.audit import Finding
from cvrunner.audit.sites import SiteCheck, site_checks, with_site_findings
from cvrunner.cluster.node import Node
from cvrunner.core.errors import RunError
from cvrunner.core.progress import Progress
from cvrunner.inputs.intake import Intake
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Vectors
from cvrunner.plan.arms import vector_inputs
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import FindingRecord


def check_sites(study: Study, intake: Intake, splits: pd.DataFrame, progress: Progress) -> list[SiteCheck]:
    """Says at once if the label follows a site, so that the user can stop a long run. Returns the checks."""
    checks = site_checks(intake.cohort, study.config, splits)
    for finding in (check.finding for check in checks if check.finding.found):
        progress.say(f"Note: {finding.text} {finding.advice}")
    return checks


def with_sites(intake: Intake, checks: list[SiteCheck]) -> Intake:
    """Returns the intake with the findings of these checks, as they stand before any drop is measured."""
    findings = with_site_findings(intake.audit.findings, (check.unmeasured for check in checks))
    return replace(intake, audit=replace(intake.audit, findings=findings))


def record_drops(checks: list[SiteCheck], plan: Plan, intake: Intake, workspace: Workspace, folder: RunFolder) -> None:
    """Adds the measured drops to the findings in run.json, if an arm has one vector a row."""
    if any(check.is_measurable for check in checks) and (measured := _measured(checks, plan, workspace)):
        audit = [FindingRecord(**asdict(each)) for each in with_site_findings(intake.audit.findings, measured)]
        folder.write_record(folder.require_record().model_copy(update={"audit": audit}))


def _measured(checks: list[SiteCheck], plan: Plan, workspace: Workspace) -> list[Finding]:
    """Returns the findings as the first such arm measures them, or none if every arm trains its backbone."""
    means = {each.arm: each for each in vector_inputs(plan.config)}
    for arm in plan.arms:
        source = arm.input
        if source.form != "vectors":
            if arm.name not in means:
                continue
            (source := means[arm.name]).index(workspace)
        with suppress(RunError):  # a finished run's cache of embeddings may have been deleted
            vectors = cast(Vectors, source.share(workspace, plan.precision_of(arm)).open(Node("this process", [])))
            return [check.measured(vectors.values[plan.input_rows], f"the features of {arm.name}") for check in checks]
    return []
