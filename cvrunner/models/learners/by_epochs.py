"""What the learners that train by epochs share: when they pause, send a checkpoint and stop."""

import math
import time
from collections.abc import Iterator

from cvrunner.models.epoch_loop import EpochLoop
from cvrunner.models.fit import EpochEnd, FitJob, FitResult
from cvrunner.models.learners.interface import Items, Learner
from cvrunner.models.networks import serialise
from cvrunner.models.recipe import Recipe
from cvrunner.models.schedule import finished, kept_epoch

# Training time between checkpoints, in units of a checkpoint's cost: 20 keeps that cost under 5 %.
WORK_PER_CHECKPOINT = 20
# The driver's write cannot be timed from here, so no checkpoint is taken to be faster than this.
CHECKPOINT_BYTES_A_SECOND = 200e6


class ByEpochs(Learner[Items]):
    def epochs(self, recipe: Recipe) -> int:
        return recipe.epochs

    def stops_early(self, recipe: Recipe) -> bool:
        return recipe.schedule == "plateau"


def train_by_epochs(trainer: EpochLoop, job: FitJob) -> Iterator[EpochEnd | FitResult]:
    """From a checkpoint, a CPU run continues bit for bit."""
    if job.checkpoint:
        trainer.restore(job.checkpoint)
    resumed_at = len(trainer.history)
    yield from _epochs(trainer, job)

    trainer.network.load_state_dict(trainer.best)
    facts = {"kept_epoch": kept_epoch(trainer.history), "resumed_at_epoch": resumed_at, "compiled": job.compile}
    final = serialise(trainer.network) if job.keep_weights else None
    yield FitResult(trainer.final_logits(), final, trainer.history, dict(facts))


def _epochs(trainer: EpochLoop, job: FitJob) -> Iterator[EpochEnd]:
    # The weights, the best weights and Adam's two moments, at 4 bytes each.
    least_cost = 16 * job.backbone.parameters / CHECKPOINT_BYTES_A_SECOND
    cost, saved_at = least_cost, time.monotonic()
    while not finished(trainer.history, job.recipe) and len(trainer.history) < (job.pause or math.inf):
        trainer.run_epoch()
        now = time.monotonic()
        due = now - saved_at >= WORK_PER_CHECKPOINT * cost or len(trainer.history) == job.pause
        due = due and not finished(trainer.history, job.recipe)
        yield EpochEnd(len(trainer.history), trainer.checkpoint() if due else None, trainer.history.copy())
        if due:
            saved_at = time.monotonic()
            cost = max(least_cost, saved_at - now)
