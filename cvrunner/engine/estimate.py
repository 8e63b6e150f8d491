"""What a plan will cost, from timed steps; and the settings that are chosen by that cost."""

import heapq
import math
from collections.abc import Callable

from cvrunner.core.phrases import counted, duration
from cvrunner.engine.disk import plan_bytes
from cvrunner.models.footprint import Footprint
from cvrunner.models.timing import Timing
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan, PlannedFit
from cvrunner.sources.pixel_cache import cache_bytes

# On a card; both are assumed. On a CPU, compiled steps measure no faster.
COMPILE_SECONDS, COMPILED_SHARE_SAVED = 120, 0.25
# Seconds of one core, at BreakHis's size
FOLD_SECONDS, PROBE_SECONDS, REPORT_SECONDS = 3, 2, 15


def fit_seconds(plan: Plan, fit: PlannedFit, timing: Timing, epochs: int) -> float:
    epoch = timing.train * plan.image_count(fit.train) + timing.evaluate * plan.image_count(fit.stop)
    return epochs * epoch + timing.evaluate * plan.image_count(fit.scored & ~fit.stop)


def trial_epochs(arm: Arm, most: int) -> list[int]:
    """The epochs that each trial of a search is expected to train. ASHA passes the first that it sees at a rung."""
    assert arm.search
    epochs, alive = [0] * arm.search.trials, arm.search.trials
    for rung in arm.search.rungs(arm.epochs):
        epochs[:alive] = [min(rung, most)] * alive
        alive = round(sum(math.ceil(seen / arm.search.reduction_factor) / seen for seen in range(1, alive + 1)))
    return epochs


def repays_compiling(plan: Plan, fits: list[PlannedFit], timing: Timing, slots: int) -> bool:
    """Whether each worker saves more than it spends, even if these fits of one arm stop as early as they can."""
    training = sum(fit.arm.least_epochs * timing.train * plan.image_count(fit.train) for fit in fits)
    return timing.on_card and COMPILED_SHARE_SAVED * training > COMPILE_SECONDS * min(slots, len(fits))


def makespan(seconds: list[float], slots: int) -> float:
    """Longest first, each to the slot that is free first."""
    ends = [0.0] * slots
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def plan_seconds(plan: Plan, timings: dict[str, Timing], slots: int, epochs_of: Callable[[Arm], int]) -> float:
    trainings = [(fit, epochs_of(fit.arm)) for fit in plan.fits.values()]
    for search in plan.searches.values():
        trainings += [(search.trial, n) for n in trial_epochs(search.trial.arm, epochs_of(search.trial.arm))]
    on_pixels = [fit_seconds(plan, fit, timings[fit.arm.name], n) for fit, n in trainings if not fit.arm.is_frozen]
    embedding = sum(len(plan.images) * timings[arm.name].evaluate for arm in plan.arms if arm.is_frozen)
    short_tasks = PROBE_SECONDS * (len(trainings) - len(on_pixels)) + FOLD_SECONDS * len(plan.all_folds)
    return makespan(on_pixels, slots) + (embedding + short_tasks) / slots + REPORT_SECONDS


def describe_cost(
    plan: Plan, timings: dict[str, Timing], footprint: Footprint | None, slots: int, bag_bytes: int = 0
) -> list[str]:
    fits, searches = list(plan.fits.values()), " and their searches" if plan.searches else ""
    least = duration(plan_seconds(plan, timings, slots, lambda arm: arm.least_epochs))
    most = duration(plan_seconds(plan, timings, slots, lambda arm: arm.epochs))
    span = f"about {most}" if least == most else f"{least} to {most}, depending on early stopping"
    card = f", and {footprint.card_memory / 1e9:.1f} GB of its card" if footprint and footprint.card_memory else ""
    memory = [f"Memory: about {footprint.memory / 1e9:.1f} GB a fit{card}."] if footprint else []
    shapes = {arm.pixel_shape for arm in plan.arms if not arm.has_bags}
    stored = bag_bytes + sum(cache_bytes(len(plan.images), size) for size, _ in shapes)
    copies = "working copies" if bag_bytes else "decoded images"
    return [
        f"Time: {span}, for {counted(len(fits), 'fit')}{searches}, {slots} at once.",
        *memory,
        f"Disk: up to {(stored + plan_bytes(plan, fits, slots)) / 1e9:.2f} GB, "
        f"of which {stored / 1e9:.2f} GB are {copies} that go when the command ends.",
    ]
