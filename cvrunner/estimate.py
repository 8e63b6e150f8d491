"""What a plan will cost, from timed steps; and the settings that are chosen by that cost."""

import heapq
import math

from cvrunner import disk
from cvrunner.config import Config
from cvrunner.errors import counted
from cvrunner.plan import Plan, PlannedFit
from cvrunner.progress import duration
from cvrunner.training.timing import Timing

# On a card; both are assumed. On a CPU, compiled steps measure no faster.
COMPILE_SECONDS, COMPILED_SHARE_SAVED = 120, 0.25
USABLE_SHARE_OF_CARD, CUDA_CONTEXT_BYTES, MOST_FITS_A_CARD = 0.85, 1e9, 4
# Seconds of one core, at BreakHis's size
FOLD_SECONDS, PROBE_SECONDS, REPORT_SECONDS = 3, 2, 15


def fit_seconds(plan: Plan, fit: PlannedFit, timing: Timing, epochs: int) -> float:
    epoch = timing.train * plan.image_count(fit.train) + timing.evaluate * plan.image_count(fit.stop)
    return epochs * epoch + timing.evaluate * plan.image_count(fit.scored & ~fit.stop)


def least_epochs(plan: Plan) -> int:
    config = plan.config
    return min(config.epochs, config.stop_patience + 1) if config.stops_early else config.epochs


def trial_epochs(config: Config, most: int) -> list[int]:
    """The epochs that each trial of a search is expected to train. ASHA passes the first that it sees at a rung."""
    assert config.search
    epochs, alive = [0] * config.search.trials, config.search.trials
    for rung in config.rungs:
        epochs[:alive] = [min(rung, most)] * alive
        alive = round(sum(math.ceil(seen / config.search.reduction_factor) / seen for seen in range(1, alive + 1)))
    return epochs


def repays_compiling(plan: Plan, fits: list[PlannedFit], timing: Timing, slots: int) -> bool:
    """Whether each worker saves more than it spends, even if these fits of one backbone stop as early as they can."""
    training = sum(least_epochs(plan) * timing.train * plan.image_count(fit.train) for fit in fits)
    return bool(timing.card_size) and COMPILED_SHARE_SAVED * training > COMPILE_SECONDS * min(slots, len(fits))


def fits_a_card(timings: list[Timing], image_bytes: float) -> int:
    """How many of the largest fit a card holds. Each has its own copy of the images that are kept there."""
    largest = max(timing.card_memory for timing in timings) + CUDA_CONTEXT_BYTES + image_bytes
    return int(max(1, min(USABLE_SHARE_OF_CARD * timings[0].card_size // largest, MOST_FITS_A_CARD)))


def makespan(seconds: list[float], slots: int) -> float:
    """Longest first, each to the slot that is free first."""
    ends = [0.0] * slots
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def describe_cost(plan: Plan, timings: dict[str, Timing], slots: int) -> list[str]:
    config, images, fits = plan.config, len(plan.images), list(plan.fits.values())

    def total(epochs: int) -> str:
        trainings = [(fit, epochs) for fit in fits]
        trainings += [(search.trial, n) for search in plan.searches.values() for n in trial_epochs(config, epochs)]
        if config.frozen:
            embedding = sum(images * timings[name].evaluate for name in plan.backbones)
            training = (embedding + PROBE_SECONDS * len(trainings)) / slots
        else:
            training = makespan([fit_seconds(plan, fit, timings[fit.backbone], n) for fit, n in trainings], slots)
        return duration(training + FOLD_SECONDS * len(plan.folds) / slots + REPORT_SECONDS)

    searches = " and their searches" * bool(plan.searches)
    least, most = total(least_epochs(plan)), total(config.epochs)
    span = f"about {most}" if least == most else f"{least} to {most}, depending on early stopping"
    memory, card = (max(getattr(each, kind) for each in timings.values()) for kind in ("memory", "card_memory"))
    on_card = f", and {card / 1e9:.1f} GB of its card" if card else ""
    stored = disk.store_bytes(images, config.image_size)
    return [
        f"Time: {span}, for {counted(len(fits), 'fit')}{searches}, {slots} at once.",
        f"Memory: about {memory / 1e9:.1f} GB a fit{on_card}.",
        f"Disk: up to {(stored + disk.plan_bytes(plan, fits, slots)) / 1e9:.2f} GB, "
        f"of which {stored / 1e9:.2f} GB are decoded images that go when the command ends.",
    ]
