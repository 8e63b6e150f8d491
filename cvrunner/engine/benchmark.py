"""Takes a benchmark's targets from their tables to their plans, on shared inputs and shared splits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.audit.checks import audit_of_target
from cvrunner.audit.sites import SiteCheck
from cvrunner.cohort.cohort import data_fingerprint
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.model_ids import Design
from cvrunner.core.progress import Progress
from cvrunner.core.units import unit_numbers
from cvrunner.engine.cohort_checks import require_depth_from_training, require_same_cohort
from cvrunner.engine.recording import config_in
from cvrunner.engine.site_checks import check_sites, with_sites
from cvrunner.inputs.intake import Intake
from cvrunner.plan.benchmark import Benchmark, prepare_benchmark
from cvrunner.plan.keys import Keys
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study, scheme_of
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.splits.shared import SharedSplits

SPLIT_KEYS = {"seed", "folds", "inner_folds", "train_fraction", "validation_fraction", "group_by", "leave_one_out"}


@dataclass(frozen=True)
class CheckedTarget:
    """Such a target has passed every check."""

    study: Study
    intake: Intake
    input_rows: np.ndarray
    sites: list[SiteCheck]


@dataclass
class TargetLog(Progress):
    """Says a target's lines under its name."""

    name: str = ""
    log: Progress | None = None

    def say(self, line: str) -> None:
        assert self.log
        self.log.say(f"{self.name}: {line}")


def benchmark_in_folder(design: Design, config: Config, table: pd.DataFrame | None = None) -> Benchmark:
    if config_in(out := config.for_design(design).out_path):
        raise InputError(f"{out} holds a run of one target. Choose another --out for several.")
    return prepare_benchmark(design, config, table, config_in)


def split_settings(benchmark: Benchmark) -> dict[str, Any]:
    return benchmark.config.model_dump(include=SPLIT_KEYS) | {
        "design": benchmark.design,
        "own": bool(benchmark.config.splits),
    }


def shared_splits(benchmark: Benchmark, intake: Intake, folder: BenchmarkFolder) -> SharedSplits:
    """Returns the splits of the audited cohort, in which the folder's patients stay where they were."""
    record, cohort = folder.benchmark(), intake.cohort
    earlier = folder.splits() if record and record.split_settings == split_settings(benchmark) else None
    patients = cohort.units.drop(columns="unit", errors="ignore").drop_duplicates("patient", ignore_index=True)
    targets = [(study.cohort.units, study.cohort.target) for study in benchmark.studies.values()]
    return SharedSplits(scheme_of(benchmark.design, benchmark.config, cohort), patients, targets, earlier)


def check_targets(
    benchmark: Benchmark, intake: Intake, splits: SharedSplits, folder: BenchmarkFolder, progress: Progress
) -> dict[str, CheckedTarget]:
    """Audits each target's labels, and refuses those that do not suit the splits or their own run folders."""
    for finding in (each for each in intake.audit.findings if each.found):
        progress.say(f"Note: {finding.text}")
    if not benchmark.config.intensity:
        require_depth_from_training(intake, splits.table)
    checked, unit_of_row = {}, unit_numbers(intake.cohort.images)
    for name, study in list(benchmark.studies.items()):
        with benchmark.refusing(name):
            rows, log = benchmark.input_rows(study), TargetLog(name=name, log=progress)
            _require_rows_suit_the_arms(study, rows, unit_of_row)
            own = replace(intake, audit=audit_of_target(intake.audit, study.cohort, rows), fingerprint="")
            splits.check(own.cohort.units, own.cohort.target)
            found = [each.text for each in own.audit.findings[len(intake.audit.findings) :] if each.found]
            for note in (*found, *require_same_cohort(study, own, folder.target(name))):
                log.say(f"Note: {note}")
            sites = check_sites(study, own, splits.table, log)
            checked[name] = CheckedTarget(study, with_sites(own, sites), rows, sites)
    return checked


def _require_rows_suit_the_arms(study: Study, rows: np.ndarray, unit_of_row: np.ndarray) -> None:
    """`rows` are the target's among those of all targets, and `unit_of_row` has the unit of each of the latter."""
    distinct = len(np.unique(rows))
    if any(arm.is_joint for arm in study.arms) and distinct < len(rows):
        raise InputError("A `joint` arm needs one label an image, but some images show several of its units.")
    if any(arm.input.merges_rows for arm in study.arms) and np.isin(unit_of_row, unit_of_row[rows]).sum() > distinct:
        raise InputError(
            "It leaves out some slides of its patients that another target keeps, and `merge_bags` makes one bag for "
            "all targets. Run it by itself."
        )


def joint_keys(targets: dict[str, CheckedTarget], splits: SharedSplits) -> list[str]:
    """Returns for each repeat a hash of all the targets' data and splits, since a joint fit depends on those."""
    cohorts = [each.intake.cohort for each in targets.values()]
    data = [(data_fingerprint(each.images), each.target.trained_as, each.target.width) for each in cohorts]
    roles = pd.Series([own.tobytes() for _, own in splits.members]).groupby([ids[0] for ids, _ in splits.members])
    return [fingerprint(data, bytes_fingerprint(b"".join(own))) for _, own in roles]


def plan_of(target: CheckedTarget, splits: SharedSplits, precision: str, joint: list[str]) -> Plan:
    cohort = target.intake.cohort
    table = splits.of_target(cohort.units, cohort.target)
    return Plan(target.study, cohort.images, table, Keys(), precision, target.input_rows, joint)
