"""A config to a finished run."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd

from cvrunner import disk, inputs, splits
from cvrunner.aggregation.methods import SELECTED, series_of
from cvrunner.cohort.breakhis import read_breakhis
from cvrunner.cohort.table import Cohort
from cvrunner.compute import Compute, require_local_room
from cvrunner.config import Config, Design
from cvrunner.errors import InputError, RunError, bullets, counted
from cvrunner.estimate import describe_cost
from cvrunner.evaluation.comparisons import Pair, find_series
from cvrunner.execution import Execution
from cvrunner.plan import Plan, fits_per_backbone
from cvrunner.progress import Progress
from cvrunner.record import compose_record
from cvrunner.run_folder import RunFolder
from cvrunner.status import StatusFile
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


def prepare(design: Design, config: Config) -> Study:
    config = config.for_design(design)
    if config.data is None:
        raise InputError("Say where the images are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    assert config.out
    if config.out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {config.out} lies inside the data folder, which is never written to.")

    cohort = read_breakhis(config.data).with_positive(config.positive).grouped_by(config.group_by)
    who = cohort.patients, cohort.classes
    if design == "cv":
        table = splits.cross_validation(*who, config.folds, config.repeats, config.inner_folds, config.seed)
    else:
        table = splits.fixed_split(*who, config.train_fraction, config.validation_fraction, config.seed)

    sources = [parse_source(text) for text in config.backbones]
    names = [source.name for source in sources]
    if len(set(names)) < len(names):
        raise InputError(f"Two backbones have the same name: {', '.join(names)}.")
    selected = config.select == "validation" and len(names) > 1
    primary = SELECTED[0] if selected else names[0]
    declared = _declared_pairs(config, series_of(names, config.methods, selected), primary)
    return Study(design, config, RunFolder(config.out.absolute()), cohort, table, sources, primary, declared)


def _declared_pairs(config: Config, series: list[tuple[str, str]], primary: str) -> list[Pair]:
    pairs: list[Pair] = []
    for comparison in config.primary_comparisons:
        pair = find_series(comparison.method, series, primary), find_series(comparison.reference, series, primary)
        if pair[0] == pair[1] or pair in pairs or pair[::-1] in pairs:
            raise InputError(f"primary_comparisons: {comparison.method} against {comparison.reference} adds nothing.")
        pairs.append(pair)
    return pairs


def describe_plan(study: Study) -> list[str]:
    cohort, config, patients = study.cohort, study.config, study.cohort.patients
    classes = ", ".join(f"{(patients['label'] == n).sum()} {name}" for n, name in enumerate(cohort.classes))
    if study.design == "cv":
        design = f"{config.folds} folds × {counted(config.repeats, 'repeat')}, {config.inner_folds} members a fold"
    else:
        design = "fixed split of " + ", ".join(f"{(study.splits['role'] == r).sum()} {r}" for r in splits.ROLES)
    training = "frozen" if config.frozen else f"fine-tuned for up to {counted(config.epochs, 'epoch')}"
    return [
        f"Cohort: {len(cohort.images):,} {'synthetic ' * cohort.synthetic}images, {len(patients):,} patients "
        f"({classes}) in {patients['group'].nunique():,} groups; positive class: {cohort.classes[1]}",
        *(f"Note: {note}" for note in cohort.notes),
        f"Plan: {design}; {counted(study.fits, 'fit')} of {', '.join(s.name for s in study.sources)}, {training}",
    ]


def dry_run(study: Study, progress: Progress) -> None:
    """Checks the images, writes the cohort and the splits, and estimates the cost. Downloads no weights."""
    config, folder = study.config, study.folder
    require_local_room(config)
    for line in describe_plan(study):
        progress.say(line)
    images = inputs.check_images(study.cohort)
    with folder.locked():
        inputs.require_same_cohort(images, folder)
        if folder.record():
            progress.say(f"Dry run: {folder.path} holds a run already, so nothing was written.")
        else:
            folder.write_cohort(images, study.splits)
            progress.say(f"Dry run: wrote images.parquet and splits.csv in {folder.path}.")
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
    with folder.locked(), _tidied(folder, status):
        previous = folder.record()
        backbones = inputs.store_backbones(study.sources, config, folder)
        store_size = disk.store_bytes(len(study.cohort.images), config.image_size)
        disk.require_space(folder, store_size, "The decoded images need")
        progress.say("Decoding the images.")
        pixels = inputs.store_images(study.cohort, config, folder)
        for note in inputs.require_same_cohort(pixels.images, folder):
            progress.say(f"Note: {note}")

        def plan_at(precision: str) -> Plan:
            return Plan(config, pixels.images, study.splits, backbones, precision)

        with Compute(config, study.fits, folder, progress, status.refresh) as compute:
            if config.precision != "auto":
                plan = plan_at(config.precision)
            # A run keeps the precision that it began with, so that other hardware carries on and does not start anew.
            elif not previous or not any(map(folder.has_started, (plan := plan_at(previous["precision"])).fits)):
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
                study.design, study.cohort, pixels.bit_depth, plan, study.primary, study.declared, hardware, folder
            )
            folder.write_plan(record, pixels.images, study.splits)
            inputs.store_examples(study.cohort, pixels.bit_depth, config.examples, folder)
            if execution.folds:
                tasks = execution.tasks(pixels, compute.request, compute.compiled(plan, execution.fits))
                progress.started = time.time()  # start-up says nothing about the time left
                compute.scheduler.run(tasks)

        if failed := progress.having("failed"):
            heading = f"The run is incomplete: {counted(len(failed), 'task')} failed. Finished fits are kept."
            raise RunError(bullets(heading, (f"{task.title}: {task.error}" for task in failed)))
        for key in plan.fits:
            folder.drop_checkpoint(key)
        shutil.rmtree(folder.inputs)
        progress.say("Writing the report.")
        return reduce(folder)


@contextmanager
def _tidied(folder: RunFolder, status: StatusFile) -> Iterator[None]:
    """Removes the decoded images however the run ends, and records how it did."""
    shutil.rmtree(folder.inputs, ignore_errors=True)
    try:
        try:
            yield
        finally:
            shutil.rmtree(folder.inputs, ignore_errors=True)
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
