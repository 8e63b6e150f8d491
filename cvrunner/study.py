"""A config to a finished run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import pandas as pd

from cvrunner import disk, inputs, splits
from cvrunner.aggregation.methods import SELECTED, series_of
from cvrunner.audit.checks import Audit, audit_cohort
from cvrunner.audit.duplicates import Look
from cvrunner.cohort.sheets import column_name
from cvrunner.cohort.table import Cohort
from cvrunner.compute import Compute, require_local_room
from cvrunner.config import Config, Design
from cvrunner.errors import InputError, RunError, bullets, counted
from cvrunner.estimate import describe_cost, trial_epochs
from cvrunner.evaluation.comparisons import Pair, find_series
from cvrunner.execution import Execution
from cvrunner.own_splits import read_splits
from cvrunner.plan import Plan, fits_per_backbone
from cvrunner.progress import Progress
from cvrunner.record import compose_record
from cvrunner.report.build import RUN_REPORT
from cvrunner.run_folder import RunFolder
from cvrunner.status import StatusFile
from cvrunner.tracking import require_trackers, track, tracked_names
from cvrunner.training.backbones import Source, fetch, parse_source

Reduced = TypeVar("Reduced")


@dataclass(frozen=True)
class Study:
    """A config that has passed every check which needs no pixels."""

    design: Design
    config: Config
    folder: RunFolder
    cohort: Cohort
    splits: pd.DataFrame
    sources: list[Source]
    primary: str
    declared: list[Pair]

    @property
    def fits(self) -> int:
        return fits_per_backbone(self.splits, self.config) * len(self.sources)


def prepare(design: Design, config: Config, table: pd.DataFrame | None = None) -> Study:
    """`table` stands in for the config's `data`."""
    config = config.for_design(design)
    assert config.out
    require_trackers(config)
    folder, cohort = RunFolder(config.out.absolute()), inputs.cohort_of(config, config.out, table)
    members = _split(design, config, cohort)
    if config.splits and design == "cv":
        counts = members[["repeat", "fold", "inner"]].nunique().tolist()
        config = config.model_copy(update=dict(zip(("repeats", "folds", "inner_folds"), counts, strict=True)))

    sources = [parse_source(text) for text in config.backbones]
    names = [source.name for source in sources]
    if len(set(names)) < len(names):
        raise InputError(f"Two backbones have the same name: {', '.join(names)}.")
    selected = config.select == "validation" and len(names) > 1
    primary = SELECTED[0] if selected else names[0]
    declared = _declared_pairs(config, series_of(names, config.methods, selected), primary)
    return Study(design, config, folder, cohort, members, sources, primary, declared)


def _split(design: Design, config: Config, cohort: Cohort) -> pd.DataFrame:
    who = cohort.patients, cohort.classes
    if config.splits:
        column = column_name(config.patient_column or "patient")
        return read_splits(config.splits, column, design, *who, config.inner_folds, config.seed)
    if design == "cv":
        return splits.cross_validation(*who, config.folds, config.repeats, config.inner_folds, config.seed)
    return splits.fixed_split(*who, config.train_fraction, config.validation_fraction, config.seed)


def _audited(study: Study, looks: list[Look], progress: Progress) -> tuple[Study, Audit]:
    """Only the pixels can show that two groups must be joined, and then the patients are split anew."""
    audit = audit_cohort(study.cohort, looks, study.config.duplicates == "join")
    changes = inputs.require_same_cohort(audit.cohort.images, study.folder)
    for note in (*(finding.text for finding in audit.findings if finding.found), *changes):
        progress.say(f"Note: {note}")
    members = study.splits
    if not audit.cohort.patients.equals(study.cohort.patients):
        try:
            members = _split(study.design, study.config, audit.cohort)
        except InputError as error:
            raise InputError(f"{error}\nGroups that share identical images were joined; see --duplicates.") from None
    return replace(study, cohort=audit.cohort, splits=members), audit


def _declared_pairs(config: Config, series: list[tuple[str, str]], primary: str) -> list[Pair]:
    pairs: list[Pair] = []
    for comparison in config.primary_comparisons:
        pair = find_series(comparison.method, series, primary), find_series(comparison.reference, series, primary)
        if pair[0] == pair[1] or pair in pairs or pair[::-1] in pairs:
            raise InputError(f"primary_comparisons: {comparison.method} against {comparison.reference} adds nothing.")
        pairs.append(pair)
    return pairs


def describe_plan(study: Study) -> list[str]:
    config = study.config
    if study.design == "cv":
        design = f"{config.folds} folds × {counted(config.repeats, 'repeat')}, {config.inner_folds} members a fold"
    else:
        design = "fixed split of " + ", ".join(f"{(study.splits['role'] == r).sum()} {r}" for r in splits.ROLES)
    training = "frozen" if config.frozen else f"fine-tuned for up to {counted(config.epochs, 'epoch')}"
    return [
        *study.cohort.describe(),
        f"Plan: {design}; {counted(study.fits, 'fit')} of {', '.join(s.name for s in study.sources)}, {training}",
        *([_describe_search(study)] if config.search else []),
    ]


def _describe_search(study: Study) -> str:
    config = study.config
    assert config.search
    searches = len(splits.fold_roles(study.splits)) * len(study.sources)
    trials = searches * config.search.trials
    line = f"Search: up to {trials:,} trials, {config.search.trials} for each fold and backbone"
    if config.frozen:
        return line
    expected = searches * sum(trial_epochs(config, config.epochs))
    return f"{line}; about {expected:,} epochs under ASHA, and at most {trials * config.epochs:,}"


def dry_run(study: Study, progress: Progress) -> None:
    """Checks the images, writes the cohort and the splits, and estimates the cost. Downloads no weights."""
    config, folder = study.config, study.folder
    for line in describe_plan(study):
        progress.say(line)
    with folder.locked():
        study, audit = _audited(study, inputs.look_at_images(study.cohort), progress)
        images = study.cohort.images
        if folder.record():
            progress.say(f"Dry run: {folder.path} holds a run already, so nothing was written.")
        else:
            folder.write_cohort(images, study.splits)
            folder.write_duplicates(audit.duplicates)
            progress.say(f"Dry run: wrote images.parquet and splits.csv in {folder.path}.")
        try:
            require_local_room(config)
        except InputError as error:  # the plan may be meant for other machines
            progress.say(f"There is no estimate of the cost. {error}")
            return
        backbones = {source.name: fetch(source, config.image_size, False, config.seed)[0] for source in study.sources}
        with Compute(config, study.fits, folder, progress, lambda: None) as compute:
            precision = compute.hardware["precision"] if config.precision == "auto" else config.precision
            plan = Plan(config, images, study.splits, backbones, precision)
            compute.pack(plan)
            for line in describe_cost(plan, compute.timings(plan), compute.slots):
                progress.say(line)


def run(study: Study, progress: Progress, reduce: Callable[[RunFolder], Reduced]) -> Reduced:
    """Does what is left of the study, then calls `reduce` while the folder is still locked."""
    config, folder = study.config, study.folder
    require_local_room(config)
    for line in describe_plan(study):
        progress.say(line)
    status = StatusFile(folder, progress)
    writes = [*RUN_REPORT, *inputs.example_names(study.cohort, folder), *tracked_names(config)]
    with folder.locked(writes), _tidied(folder, status):
        previous = folder.record()
        backbones = inputs.store_backbones(study.sources, config, folder)
        store_size = disk.store_bytes(len(study.cohort.images), config.image_size)
        disk.require_space(folder, store_size, "The decoded images need")
        progress.say("Decoding the images.")
        pixels = inputs.store_images(study.cohort, config, folder)
        study, audit = _audited(study, pixels.looks, progress)

        def plan_at(precision: str) -> Plan:
            return Plan(config, study.cohort.images, study.splits, backbones, precision)

        with Compute(config, study.fits, folder, progress, status.refresh) as compute:
            if config.precision != "auto":
                plan = plan_at(config.precision)
            # A run keeps the precision that it began with, so that other hardware carries on and does not start anew.
            elif not previous or not _has_begun(plan := plan_at(previous["precision"]), folder):
                plan = plan_at(compute.hardware["precision"])

            execution = Execution(plan, folder, progress)
            progress.say(f"{counted(len(execution.fits), 'fit')} to do, {len(plan.fits) - len(execution.fits)} reused.")
            hardware = previous["hardware"] if previous else {}
            if execution.fits:
                compute.pack(plan)
                hardware = compute.hardware
                needed = disk.plan_bytes(plan, execution.fits, compute.slots)
                disk.require_space(folder, needed, "The fits and their checkpoints need")
            record = compose_record(
                study.design, audit, pixels.bit_depth, plan, study.primary, study.declared, hardware, folder
            )
            folder.write_plan(record, plan.images, study.splits)
            folder.write_duplicates(audit.duplicates)
            inputs.keep_frozen_backbones(backbones.values(), config, folder)
            inputs.store_examples(study.cohort, pixels.bit_depth, config.examples, folder)
            if execution.folds:
                tasks = execution.tasks(pixels, compute.request, compute.compiled(plan, execution.fits))
                progress.started = time.time()  # start-up says nothing about the time left
                compute.scheduler.run(tasks)

        if failed := [task for task in progress.having("failed") if not task.lets_others_follow]:
            heading = f"The run is incomplete: {counted(len(failed), 'task')} failed. Finished fits are kept."
            raise RunError(bullets(heading, (f"{task.title}: {task.error}" for task in failed)))
        for key in plan.fits:
            folder.drop_checkpoint(key)
        folder.inputs.clear()
        progress.say("Writing the report.")
        reduced = reduce(folder)
        track(plan, folder, record["identity"])
        return reduced


def _has_begun(plan: Plan, folder: RunFolder) -> bool:
    return any(map(folder.has_started, [*plan.fits, *plan.searches]))


@contextmanager
def _tidied(folder: RunFolder, status: StatusFile) -> Iterator[None]:
    """Removes the decoded images however the run ends, and records how it did."""
    folder.inputs.clear()
    try:
        try:
            yield
        finally:
            folder.inputs.clear()
    except InputError as error:
        if status.written:  # else the status is still that of the run which this command left alone
            status.write("failed", str(error))
        raise
    except (KeyboardInterrupt, SystemExit):
        status.write("interrupted")
        raise
    except Exception as error:
        status.write("failed", str(error))
        if isinstance(error, OSError) and disk.is_full(error):
            raise RunError(
                f"The disk of {folder.path} is full. Finished fits are kept: free some space and repeat the command."
            ) from None
        raise
    status.write("complete")
