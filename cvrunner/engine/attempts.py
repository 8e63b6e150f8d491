"""Sends one arm's fits and trials to a node, each from its newest checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Work
from cvrunner.core.progress import Progress
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.disk import is_full
from cvrunner.engine.on_node import SharedItems, predict_again, train
from cvrunner.engine.starting_weights import weights_file
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, History
from cvrunner.plan.plan import PlannedFit


@dataclass(frozen=True)
class Attempts:
    backlog: Backlog
    items: Callable[[], SharedItems]  # asked at each attempt, since features exist only after their own tasks
    request: Request
    compile: bool
    progress: Progress
    on_epoch: Callable[[str, History], None]  # of a fit, by its key

    def work(self, fit: PlannedFit, searched: dict[str, float] | None, checkpoint: str, pause: int = 0) -> Work:
        plan, folder, arm = self.backlog.plan, self.backlog.folder, fit.arm.searched(searched)
        job = FitJob(
            backbone=plan.backbones[arm.name],
            recipe=arm.recipe,
            precision=plan.precision_of(arm),
            seed=fit.seed,
            train=plan.examples(arm, fit.train),
            stop=plan.examples(arm, fit.stop) if fit.stop.any() else None,
            keep_weights=fit.keep_weights,
            target=plan.target,
            scored=plan.rows(fit.scored),
            compile=self.compile,
            images_on_gpu=plan.config.images_on_gpu and bool(self.request.gpus),
            cudnn_benchmark=plan.config.cudnn_benchmark,
            checkpoint=folder.scratch.checkpoint(checkpoint),
            pause=pause,
        )
        if (facts := self.backlog.stored_facts(fit)) and folder.has_weights(fit.key):
            earlier = FitResult(np.empty(0), folder.weights(fit.key), facts.pop("history"), facts)
            return partial(predict_again, arm.learner, job, self.items(), earlier)
        start = weights_file(job.backbone, folder) if arm.is_fine_tuned else None
        return partial(train, arm.learner, job, self.items(), start)

    def keep_checkpoint(self, name: str, event: EpochEnd) -> None:
        try:
            if event.checkpoint:
                self.backlog.folder.scratch.save_checkpoint(name, event.checkpoint)
        except OSError as error:
            if not is_full(error):
                raise
            self.progress.say("The disk is full: training goes on without this checkpoint.")
