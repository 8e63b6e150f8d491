"""Runs a finished run's procedure once more, as one fold of all its patients. Its fits join the run folder's."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import infer_types, matching
from cvrunner.cohort.files import fetch_rows
from cvrunner.cohort.scans import scan_columns
from cvrunner.cohort.sheets import column_name
from cvrunner.config.config import Config
from cvrunner.config.users_model import Model
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import bullets, by_reason, counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.recording import keys_of
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.disk import Reserve, plan_bytes, reserve_bytes
from cvrunner.engine.resources.machines import Machines, open_executor
from cvrunner.engine.tasks import PendingTasks, run_pending
from cvrunner.engine.tasks.benchmark import BenchmarkTasks
from cvrunner.engine.tasks.joint import redo_joint_fits_together
from cvrunner.inputs.intake import arm_columns
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study
from cvrunner.runs.arms import backbone_name, image_root_of, restore_arm
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import StoredRun, read_run
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.final import final_inner_folds, final_splits

# With these, a plan is its folds' members and aggregators alone.
ONLY_THE_FOLD = {"keep_weights": "all", "learning_curve": [], "refits": False, "permutations": 0}
ONLY_THE_FOLD |= {"splits": [], "leave_one_out": None, "date_column": None}
ROW_IDS = ["image", "patient", "magnification"]


@dataclass(frozen=True)
class FinalFoldOptions:
    arms: Sequence[str]
    rules: list[Aggregator]
    machines: Mapping[str, object]  # config keys that say where it runs
    features: Mapping[str, Path] = field(default_factory=dict)  # of each arm that has some
    image_root: Path | None = None
    trust_remote_code: bool = False
    models: Sequence[Model] = ()


def train_final_fold(run: StoredRun, folder: RunFolder, options: FinalFoldOptions, progress: Progress) -> list[Plan]:
    """Trains what the folder lacks of the final fold. The caller holds the folder's lock.

    Returns its plan, and then those of the other targets that a joint arm learnt.
    """
    record, config = run.record, _config(run, options)
    arms = [
        restore_arm(
            record, name, folder.backbones.path(), options.features.get(name), options.trust_remote_code, options.models
        )
        for name in options.arms
        if name in record.trained_arms
    ]
    runs = {folder: run} | (_other_targets(folder) if any(arm.is_joint for arm in arms) else {})
    studies = {own: _study(each, arms, options, is_exported=own is folder) for own, each in runs.items()}
    cohort, ids = _rows_of_all(list(studies.values()), arms)
    if any(arm.input.reads_image_files or arm.input.reads_scans for arm in arms):
        fetch_rows(cohort.root, cohort.images)

    cache = config.cache or folder.shared.scratch.local_folder
    when_full, shuffle_seed = "Free some space.", keys_of(folder).shuffle_seed
    workspace = Workspace(cohort, config, folder.scratch.inputs, progress, when_full, cache, shuffle_seed, record.scale)
    for arm in arms:
        arm.input.announce(workspace, keep=False)
    for arm in arms:
        _require_same_features(arm, workspace)
        arm.input.fetch_again(workspace, backbone_name(record, arm.name))

    inner, members = _inner_folds(list(runs.values()), list(studies.values())), run.splits["inner"].nunique()
    joint = [fingerprint(sorted(each.record.data_fingerprint for each in runs.values()), inner.tolist())]
    backlogs = []
    for own, study in studies.items():
        images, units = study.cohort.images, study.cohort.units
        rows = np.arange(len(images))
        if len(studies) > 1:
            rows = pd.MultiIndex.from_frame(cohort.images[ids]).get_indexer(pd.MultiIndex.from_frame(images[ids]))
        splits = final_splits(units, inner[units["patient"]].to_numpy(), members)
        backlogs.append(Backlog(Plan(study, images, splits, keys_of(own), record.precision, rows, joint), own))
    redo_joint_fits_together(backlogs)
    _train(backlogs, workspace)
    return [backlog.plan for backlog in backlogs]


def _config(run: StoredRun, options: FinalFoldOptions) -> Config:
    # The cluster of the run may be gone by now.
    return run.record.config.model_copy(update=ONLY_THE_FOLD | {"address": None} | dict(options.machines))


def _other_targets(folder: RunFolder) -> dict[RunFolder, StoredRun]:
    """Returns the other targets of a benchmark, since a joint network learns all of them."""
    if not (benchmark := BenchmarkFolder(folder.shared.path)).is_benchmark:
        raise InputError(f"A joint arm learns from every target, so {folder.path} must lie in its benchmark's folder.")
    folders = map(benchmark.target, benchmark.finished_targets()[0])
    return {each: read_run(each) for each in folders if each.path.resolve() != folder.path.resolve()}


def _study(run: StoredRun, arms: list[Arm], options: FinalFoldOptions, is_exported: bool) -> Study:
    """Returns the run's study of the wanted arms, from its stored cohort. Of another target, the joint arms suffice."""
    record, config = run.record, _config(run, options)
    arms = [arm for arm in arms if is_exported or arm.is_joint]
    names = list(options.arms) if is_exported else [arm.name for arm in arms]
    # Sites that were held out in turn were not kept whole within a fold.
    site_column = None if record.config.leave_one_out else record.site_column
    cohort = Cohort(options.image_root or image_root_of(record), run.images, record.target, site_column=site_column)
    cohort = replace(cohort, has_image_files=record.has_image_files, is_table_alone=record.is_table_alone)
    columns = {}
    for arm in (arm for arm in config.arms if arm.name in names and arm.columns):
        own = record.arms[arm.name].columns
        categorical = [name for each in arm.categorical for name in matching(column_name(each), own)]
        columns[arm.name] = infer_types(run.columns, own, categorical)
    without_images = [name for name in names if name not in record.trained_arms]
    arm_set = ArmSet(names, list(columns), without_images, record.arm_set.select)
    rules = [rule for rule in options.rules if is_exported or rule.name == "mean"]
    scheme = CrossValidation(config.folds, 1, config.inner_folds, config.seed)
    return Study(record.design, config, cohort, scheme, arms, columns, arm_set, rules, [], [])


def _rows_of_all(studies: list[Study], arms: list[Arm]) -> tuple[Cohort, list[str]]:
    """Returns the cohort that the inputs read, and the columns that tell its rows apart."""
    cohort, merges = studies[0].cohort, any(arm.input.merges_rows for arm in arms)
    ids = [*ROW_IDS, *scan_columns(cohort.images), *(["unit"] if merges and "unit" in cohort.images else [])]
    if len(studies) == 1:
        return cohort, ids
    rows = pd.concat([study.cohort.images.drop(columns="label") for study in studies])
    rows = rows if "unit" in ids else rows.drop(columns="unit", errors="ignore")
    return replace(cohort, images=rows.drop_duplicates(ids, ignore_index=True)), ids


def _require_same_features(arm: Arm, workspace: Workspace) -> None:
    """Images are checked as they are decoded, which a frozen arm may not need at all."""
    if arm.input.reads_image_files:
        return
    images, own = workspace.cohort.images, arm.input
    advice = "Name the run's own folder with " + ("--image-root." if own.reads_scans else "--features.")
    try:
        manifest = own.index(workspace)
    except InputError as error:
        raise InputError(f"{error}\nExport trains on the run's own {own.noun}s. {advice}") from None
    hashes = {own.hash_column: manifest.hashes} | arm_columns(own, manifest)
    differs = [images[name] != list(values) for name, values in hashes.items() if "hash" in name.partition(":")[0]]
    if len(changed := images["image"][np.any(differs, axis=0)]):
        raise InputError(
            f"These {own.noun}s of {arm.name} are not those that the run trained on: {truncated_list(changed)}. "
            + advice
        )


def _inner_folds(runs: list[StoredRun], studies: list[Study]) -> pd.Series:
    """Returns the member that validates on each patient.

    A patient whom only other targets have goes with its group or site, or else to a random member.
    """
    run, units = runs[0], studies[0].cohort.units
    inner = pd.Series(final_inner_folds(units, run.record.target, run.splits, run.record.config.seed))
    block = "site" if "site" in units else "group"
    everyone = pd.concat([study.cohort.units for study in studies]).drop_duplicates("patient").set_index("patient")
    of_blocks = inner.groupby(units[block]).first()
    others = everyone[block][~everyone[block].isin(of_blocks.index)].unique()
    dealt = np.random.default_rng(run.record.config.seed).choice(of_blocks.to_numpy(), len(others))
    return everyone[block].map(pd.concat([of_blocks, pd.Series(dealt, others)]))


def _train(backlogs: list[Backlog], workspace: Workspace) -> None:
    (backlog, *others), config, progress = backlogs, workspace.config, workspace.progress
    plan = backlog.plan
    progress.tasks |= {} if others else backlog.states()
    reused = len(plan.fits) - len(backlog.fits)
    if plan.fits:
        progress.say(f"The final model has {counted(len(backlog.fits), 'fit')} to do, {reused} reused.")
    executor = open_executor(config, workspace.scratch.path(), progress, lambda: None)
    with Machines(config, max(len(plan.fits), 1), executor, progress) as machines:
        allocation = Allocation(plan, machines, progress)
        if backlog.fits:
            allocation.allocate(backlog.fits)
            workspace.require_space(plan_bytes(plan, backlog.fits, machines.slots()), "The final model needs")
        try:
            if others:
                _run_jointly(backlogs, workspace, allocation)
            else:
                run_pending(backlog, workspace, allocation, lambda *_: None)
        except InputError as error:
            if not any(arm.input.reads_image_files for arm in plan.arms):
                raise
            advice = "Export trains on the run's own images. If they have moved, name their folder with --image-root."
            raise InputError(f"{error}\n{advice}") from None
    for key in plan.fits:
        backlog.folder.scratch.drop_checkpoint(key)


def _run_jointly(backlogs: list[Backlog], workspace: Workspace, allocation: Allocation) -> None:
    for other in backlogs[1:]:
        other.folds = []
    reserve, progress = Reserve(workspace.scratch, reserve_bytes(backlogs[0].plan)), workspace.progress
    compiled = allocation.arms_to_compile(backlogs[0].fits)
    pending = (PendingTasks(each, workspace, allocation, compiled, reserve, lambda *_: None) for each in backlogs)
    queue = BenchmarkTasks({each.backlog.folder.path.name: each for each in pending})
    progress.tasks |= {task.name: task.status for task in queue.tasks}
    progress.started = time.time()
    if queue.tasks:
        allocation.machines.run(queue.tasks)
    if failed := queue.failures():
        raise RunError(bullets("The final model is incomplete. Finished fits are kept.", by_reason(failed)))
