"""Says what a plan holds, and estimates from timed steps what it will cost."""

import heapq
import math
from collections.abc import Callable

import pandas as pd

from cvrunner.core.phrases import counted, duration
from cvrunner.engine.resources.disk import further_bytes, plan_bytes
from cvrunner.models.profiling import Footprint, Timing
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan, PlannedFit, as_split, count_fits, curve_shares
from cvrunner.plan.study import Study
from cvrunner.splits.members import ROLES, fold_roles

# Both of these are assumed, for a GPU. On a CPU, compiled steps measure no faster.
COMPILE_SECONDS, COMPILED_SHARE_SAVED = 120, 0.25
# Seconds of one core, at BreakHis's size
FOLD_SECONDS, PROBE_SECONDS, REPORT_SECONDS = 3, 2, 15


def fit_seconds(plan: Plan, fit: PlannedFit, timing: Timing, epochs: int) -> float:
    epoch = timing.train * plan.row_count(fit.train) + timing.evaluate * plan.row_count(fit.validation)
    return epochs * epoch + timing.evaluate * plan.row_count(fit.scored & ~fit.validation)


def trial_epochs(arm: Arm, most: int) -> list[int]:
    """Returns the epochs that each trial is expected to train. ASHA passes the first trial that it sees at a rung."""
    assert arm.search
    epochs, alive = [0] * arm.search.trials, arm.search.trials
    for rung in arm.search.rungs(arm.epochs):
        epochs[:alive] = [min(rung, most)] * alive
        alive = round(sum(math.ceil(seen / arm.search.reduction_factor) / seen for seen in range(1, alive + 1)))
    return epochs


def repays_compiling(plan: Plan, fits: list[PlannedFit], timing: Timing, slots: int) -> bool:
    """Whether each worker saves more than it spends, even if these fits of one arm stop as early as they can."""
    training = sum(fit.arm.least_epochs * timing.train * plan.row_count(fit.train) for fit in fits)
    return timing.on_gpu and COMPILED_SHARE_SAVED * training > COMPILE_SECONDS * min(slots, len(fits))


def makespan(seconds: list[float], slots: int) -> float:
    """Returns when the last task ends, if the longest go first, each to the slot that is free first."""
    ends = [0.0] * slots
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def plan_seconds(
    plan: Plan, timings: dict[str, Timing], slots: int, epochs_of: Callable[[Arm], int], further: float = 0
) -> float:
    """A benchmark's `further` targets together are so many times this one's size."""
    trainings = [(fit, epochs_of(fit.arm)) for fit in plan.fits.values()]
    for search in plan.searches.values():
        trainings += [(search, n) for n in trial_epochs(search.arm, epochs_of(search.arm))]
    long_tasks = [fit_seconds(plan, fit, timings[fit.arm.name], n) for fit, n in trainings if n and not fit.arm.embeds]
    embedding = sum(len(plan.images) * timings[arm.name].evaluate for arm in plan.arms if arm.embeds)
    short_tasks = PROBE_SECONDS * (len(trainings) - len(long_tasks)) + FOLD_SECONDS * len(plan.all_folds)
    again = short_tasks + REPORT_SECONDS + sum(long_tasks)
    again -= sum(fit_seconds(plan, fit, timings[fit.arm.name], n) for fit, n in trainings if fit.arm.is_joint)
    return makespan(long_tasks, slots) + (embedding + short_tasks + further * again) / slots + REPORT_SECONDS


def describe_cost(
    plan: Plan,
    timings: dict[str, Timing],
    footprint: Footprint | None,
    slots: int,
    further: float = 0,
    targets: int = 1,
) -> list[str]:
    fits, searches = list(plan.fits.values()), " and their searches" if plan.searches else ""
    least = duration(plan_seconds(plan, timings, slots, lambda arm: arm.least_epochs, further))
    most = duration(plan_seconds(plan, timings, slots, lambda arm: arm.epochs, further))
    span = f"about {most}" if least == most else f"{least} to {most}, depending on early stopping"
    on_gpu = f", and {footprint.gpu_memory / 1e9:.1f} GB of its GPU" if footprint and footprint.gpu_memory else ""
    memory = [f"Memory: about {footprint.memory / 1e9:.1f} GB a fit{on_gpu}."] if footprint else []
    stored = sum(dict(arm.input.working_copy(len(plan.images)) for arm in plan.arms).values())
    written = plan_bytes(plan, fits, slots) + (targets - 1) * further_bytes(plan, fits)
    return [
        f"Time: {span}, for {counted(targets * len(fits), 'fit')}{searches}, {slots} at once.",
        *memory,
        f"Disk: up to {(stored + written) / 1e9:.2f} GB, "
        f"of which {stored / 1e9:.2f} GB are working copies of the inputs, which go when the command ends.",
    ]


def describe_plan(study: Study, splits: pd.DataFrame, targets: int = 1) -> list[str]:
    config = as_split(study.config, study.design, splits)
    if study.design == "cv":
        design = f"{config.folds} folds × {counted(config.repeats, 'repeat')}, {config.inner_folds} members a fold"
        if date := study.cohort.first_held_out_date:
            design = f"temporal validation from {date}, {config.inner_folds} members"
    else:
        design = "fixed split of " + ", ".join(f"{(splits['role'] == role).sum()} {role}" for role in ROLES)
        design += " units" if "unit" in splits else ""
    alike: dict[str, list[Arm]] = {}
    for arm in study.arms:
        epochs = f" for up to {counted(arm.epochs, 'epoch')}" if arm.epochs else ""
        alike.setdefault(arm.learner.description + epochs + ", for all targets at once" * arm.is_joint, []).append(arm)
    parts = [
        f"{counted(count_fits(splits, arms), 'fit')} of {', '.join(arm.name for arm in arms)} ({training})"
        for training, arms in alike.items()
    ]
    parts += [f"{name} with {counted(table.shape[1], 'column')}" for name, table in study.columns.items()]
    each = f", for each of {targets} targets" if targets > 1 else ""
    lines = [*filter(None, [study.note_on_defaults]), f"Plan{each}: {'; '.join([design, *parts])}"]
    if searching := [arm for arm in study.arms if arm.search]:
        lines.append(_describe_search(searching, len(fold_roles(splits))))
    if shares := curve_shares(config):
        lines.append(
            f"Learning curve: the same again on {', '.join(f'{share:.0%}' for share in shares)} of the training groups"
        )
    return [*lines, *(f"Warning: {warning}" for warning in study.warnings)]


def _describe_search(arms: list[Arm], folds: int) -> str:
    trials = [arm.search.trials for arm in arms if arm.search]
    each = " or ".join(map(str, sorted(set(trials))))
    line = f"Search: up to {folds * sum(trials):,} trials, {each} for each fold and backbone"
    if most := folds * sum(count * arm.epochs for count, arm in zip(trials, arms, strict=True)):
        expected = folds * sum(sum(trial_epochs(arm, arm.epochs)) for arm in arms)
        line += f"; about {expected:,} epochs under ASHA, and at most {most:,}"
    return line
