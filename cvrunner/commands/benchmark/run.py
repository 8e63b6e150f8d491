"""Does what is left of every target of a benchmark, in one queue, and writes the reports."""

import time
from contextlib import ExitStack
from functools import partial

from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.commands.benchmark.pages import IN_BENCHMARK_FOLDER, Page, PageWork, keep_page
from cvrunner.commands.run_study import WHEN_FULL, keep_or_remove_pictures
from cvrunner.config.nouns import describe_cohort
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.phrases import bullets, by_reason, counted
from cvrunner.core.progress import Progress, TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.benchmark import (
    CheckedTarget,
    TargetLog,
    check_targets,
    joint_keys,
    plan_of,
    shared_splits,
    split_settings,
)
from cvrunner.engine.recording import record_plan
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.disk import Reserve, further_bytes, plan_bytes, reserve_bytes, tidy_scratch
from cvrunner.engine.resources.estimate import describe_cost, describe_plan
from cvrunner.engine.resources.machines import Machines, open_executor, require_local_resources
from cvrunner.engine.site_checks import record_drops
from cvrunner.engine.tasks import PendingTasks
from cvrunner.engine.tasks.benchmark import BenchmarkTasks
from cvrunner.engine.tasks.folds import FOLD_COST
from cvrunner.engine.tasks.joint import redo_joint_fits_together
from cvrunner.engine.thumbnails import keep_errors, thumbnail_names
from cvrunner.inputs.intake import load_inputs
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.benchmark import Benchmark
from cvrunner.plan.plan import count_fits
from cvrunner.report.benchmark import BenchmarkResults, TargetResults, refusals
from cvrunner.report.benchmark.build import write_benchmark_report
from cvrunner.report.build import IN_RUN_FOLDER, readable_run
from cvrunner.report.tracking import require_trackers, tracked_names, tracking
from cvrunner.runs.benchmark import BenchmarkFolder, BenchmarkRecord
from cvrunner.runs.ownership import BENCHMARK_FILE
from cvrunner.runs.status_file import StatusFile
from cvrunner.runs.stored import read_run
from cvrunner.splits.shared import SharedSplits


def run_benchmark(benchmark: Benchmark, progress: Progress) -> BenchmarkResults:
    config, folder = benchmark.config, BenchmarkFolder(benchmark.config.out_path.absolute())
    require_trackers(config)
    require_local_resources(config)
    _describe_targets(benchmark, progress)
    status = StatusFile(folder, progress)
    with (
        folder.claimed([BENCHMARK_FILE, *IN_BENCHMARK_FOLDER]),
        status.recording_final_state(),
        tidy_scratch(folder),
        ExitStack() as held,
    ):
        for name, study in benchmark.studies.items():
            own = folder.target(name)
            held.enter_context(
                own.claimed([*IN_RUN_FOLDER, *thumbnail_names(study.cohort, own), *tracked_names(config)])
            )
            own.store.remove_unfinished()
        cache = config.cache or folder.scratch.local_folder
        workspace = Workspace(benchmark.cohort, config, folder.scratch.inputs, progress, WHEN_FULL, cache)
        for arm in benchmark.first.arms:
            arm.input.fetch(workspace)
        targets, splits, fits = _check(benchmark, workspace, folder, keep_pixels=True)
        executor = open_executor(config, workspace.scratch.path(), progress, status.refresh)
        machines = held.enter_context(Machines(config, fits, executor, progress))
        run = _BenchmarkRun(benchmark, targets, workspace, machines, folder, held)
        run.record(splits)
        run.train()
        results = BenchmarkResults(run.analyse(), benchmark.refused | run.failed)
        if run.failed:
            folder.record_failures(run.failed)
        if results.targets and config.report:
            write_benchmark_report(results, folder, config.figures)
        if run.failed:
            others = " The report has the other targets." if results.targets and config.report else ""
            heading = f"The run is incomplete: {counted(len(run.failed), 'target')} failed. Finished fits are kept."
            raise RunError(bullets(heading + others, by_reason(run.failed)))
    return results


def dry_run_benchmark(benchmark: Benchmark, progress: Progress) -> None:
    """Checks the inputs, writes the splits, and estimates the cost."""
    config, folder = benchmark.config, BenchmarkFolder(benchmark.config.out_path.absolute())
    _describe_targets(benchmark, progress)
    with folder.claimed():
        workspace = Workspace(benchmark.cohort, config, folder.scratch.inputs, progress)
        targets, splits, fits = _check(benchmark, workspace, folder, keep_pixels=False)
        if not folder.benchmark():
            folder.write_splits(splits.table)
            progress.say(f"Dry run: wrote splits.csv in {folder.path}.")
        try:
            require_local_resources(config)
        except InputError as error:  # the plan may be meant for other machines
            progress.say(f"There is no estimate of the cost. {error}")
            return
        for arm in benchmark.first.arms:
            arm.input.fetch(workspace, download=False)
        executor = open_executor(config, workspace.scratch.path(), progress, lambda: None)
        with Machines(config, fits, executor, progress) as machines:
            precision, joint = _precision(benchmark, folder, machines), joint_keys(targets, splits)
            largest, *others = sorted(targets.values(), key=lambda each: -len(each.input_rows))
            allocation = Allocation(plan := plan_of(largest, splits, precision, joint), machines, progress)
            footprint = allocation.allocate(list(plan.fits.values()), always_measure=True)
            further = sum(len(each.input_rows) for each in others) / len(largest.input_rows)
            for line in describe_cost(plan, allocation.timings, footprint, machines.slots(), further, len(targets)):
                progress.say(line)


def _describe_targets(benchmark: Benchmark, progress: Progress) -> None:
    for name, study in benchmark.studies.items():
        for line in describe_cohort(study.config, study.cohort):
            progress.say(f"{name}: {line}")


def _check(
    benchmark: Benchmark, workspace: Workspace, folder: BenchmarkFolder, keep_pixels: bool
) -> tuple[dict[str, CheckedTarget], SharedSplits, int]:
    """Audits the inputs and the targets, and says what is planned. Returns the number of fits too."""
    progress = workspace.progress
    intake = load_inputs([arm.input for arm in benchmark.first.arms], workspace, keep_pixels)
    splits = shared_splits(benchmark, intake, folder)
    targets = check_targets(benchmark, intake, splits, folder, progress)
    for line in describe_plan(benchmark.first, splits.table, len(targets)):
        progress.say(line)
    warnings = dict.fromkeys(each for study in benchmark.studies.values() for each in study.warnings)
    for line in (
        *(each for each in warnings if each not in benchmark.first.warnings),
        *refusals(benchmark.refused),
    ):
        progress.say(f"Warning: {line}")
    return targets, splits, len(targets) * count_fits(splits.table, benchmark.first.arms)


def _precision(benchmark: Benchmark, folder: BenchmarkFolder, machines: Machines) -> str:
    """Under `auto` a benchmark keeps the precision that it began with, so that other hardware carries it on."""
    if benchmark.config.precision != "auto":
        return benchmark.config.precision
    earlier = folder.benchmark()
    return earlier.precision if earlier else machines.hardware()["precision"]


class _BenchmarkRun:
    """Its methods are called in the order in which they stand here."""

    def __init__(
        self,
        benchmark: Benchmark,
        targets: dict[str, CheckedTarget],
        workspace: Workspace,
        machines: Machines,
        folder: BenchmarkFolder,
        held: ExitStack,
    ) -> None:
        self._benchmark, self._targets, self._workspace, self._machines = benchmark, targets, workspace, machines
        self._folder, self._config, self._progress = folder, benchmark.config, workspace.progress
        self._tracked = {name: held.enter_context(tracking(folder.target(name), self._progress)) for name in targets}
        self._backlogs: dict[str, Backlog] = {}
        self.failed: dict[str, str] = {}

    def record(self, splits: SharedSplits) -> None:
        """Plans each target, and writes all that is known before training."""
        benchmark, folder = self._benchmark, self._folder
        precision, joint = _precision(benchmark, folder, self._machines), joint_keys(self._targets, splits)
        named = {"targets": list(self._targets), "refused": benchmark.refused}
        settings = {"design": benchmark.design, "split_settings": split_settings(benchmark), "precision": precision}
        folder.write_benchmark(BenchmarkRecord.model_validate(named | settings), splits.table)
        for name, target in self._targets.items():
            plan, own = plan_of(target, splits, precision, joint), folder.target(name)
            self._backlogs[name] = backlog = Backlog(plan, own)
            record = record_plan(plan, target.intake, self._machines.hardware() if backlog.fits else None, own)
            keep_or_remove_pictures(target.intake, self._config, own, TargetLog(name=name, log=self._progress))
            self._tracked[name].begin(plan.config, {key: fit.title for key, fit in plan.fits.items()}, record.identity)
            plan.forget_splits()

    def train(self) -> None:
        backlogs, progress, machines = list(self._backlogs.values()), self._progress, self._machines
        redo_joint_fits_together(backlogs)
        to_do, planned = (sum(map(len, each)) for each in zip(*((b.fits, b.plan.fits) for b in backlogs), strict=True))
        progress.say(f"{counted(to_do, 'fit')} to do, {planned - to_do:,} reused.")
        largest, *others = sorted(backlogs, key=lambda backlog: -len(backlog.plan.images))
        allocation = Allocation(largest.plan, machines, progress)
        if arms := {fit.arm.name for backlog in backlogs for fit in backlog.fits}:
            allocation.allocate(fits := [fit for fit in largest.plan.fits.values() if fit.arm.name in arms])
            needed = plan_bytes(largest.plan, largest.fits, machines.slots())
            needed += sum(further_bytes(each.plan, each.fits) for each in others)
            self._workspace.require_space(needed, "The fits and their checkpoints need")
        reserve = Reserve(self._workspace.scratch, reserve_bytes(largest.plan))
        compiled = allocation.arms_to_compile(fits) if arms else set()
        queue = BenchmarkTasks(
            {
                name: PendingTasks(
                    each, self._workspace, allocation, compiled, reserve, self._tracked[name].epoch_ended
                )
                for name, each in self._backlogs.items()
            }
        )
        if planned > to_do:
            progress.tasks["reused"] = TaskState("reused fits", "fit", state="done", count=planned - to_do)
        self._run(queue.tasks)
        self.failed = queue.failures()

    def analyse(self) -> dict[str, TargetResults]:
        """Returns the results of the targets that are complete. The nodes write their pages, which take a while."""
        results: dict[str, TargetResults] = {}

        def receive(name: str, page: Page, _: object) -> None:
            results[name] = keep_page(page, self._folder.target(name))
            self._tracked[name].finish(results[name].metrics)

        tasks = {
            name: Task(
                f"{name}/report",
                TaskState(f"{name}: results", "report", FOLD_COST),
                Request(),
                partial(self._page_work, name),
                partial(receive, name),
            )
            for name in self._targets
            if name not in self.failed
        }
        self._run(list(tasks.values()))
        self.failed |= {name: task.status.error for name, task in tasks.items() if name not in results}
        for name in self.failed:
            self._tracked[name].abandon()
        return {name: results[name] for name in tasks if name in results}

    def _page_work(self, name: str) -> PageWork:
        config, target, folder, plan = (
            self._config,
            self._targets[name],
            self._folder.target(name),
            self._backlogs[name].plan,
        )
        record_drops(target.sites, plan, target.intake, self._workspace, folder)
        if config.examples and target.study.cohort.has_image_files:
            keep_errors(read_run(folder), target.study.cohort, folder)
        return PageWork(readable_run(folder), config.report, config.figures)

    def _run(self, tasks: list[Task]) -> None:
        self._progress.tasks |= {task.name: task.status for task in tasks}
        self._progress.started = time.time()
        if tasks:
            self._machines.run(tasks)
