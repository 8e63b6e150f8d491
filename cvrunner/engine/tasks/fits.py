"""The task that trains one fit, and stores what it sends back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.progress import TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.disk import Reserve, is_full
from cvrunner.engine.worker import FitWork, ScoringWork
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, History
from cvrunner.plan.plan import Plan, PlannedFit

# This nominal cost of a fit without epochs serves only the order of tasks and the time left.
LINEAR_FIT_COST = 1e10


@dataclass(frozen=True)
class FitLauncher:
    """A launcher sends one arm's fits and trials to a node, each from its newest checkpoint."""

    backlog: Backlog
    workspace: Workspace
    request: Request
    compile: bool
    reserve: Reserve
    on_epoch: Callable[[str, History], None]  # of a fit, by its key

    def task(self, fit: PlannedFit, after: frozenset[str]) -> Task:
        status = TaskState(fit.title, "fit", _cost(fit, self.backlog.plan), epochs=fit.arm.epochs)
        return Task(fit.key, status, self.request, partial(self.work, fit), partial(self._receive, fit, status), after)

    def work(
        self, fit: PlannedFit, trial: dict[str, float] | None = None, checkpoint: str = "", pause_epoch: int = 0
    ) -> FitWork:
        """Returns the next attempt at a fit, or at a `trial` of a search, which has a `checkpoint` of its own."""
        plan, folder = self.backlog.plan, self.backlog.folder
        arm = fit.arm.searched(trial or self.backlog.winner_for(fit))
        job = FitJob(
            recipe=arm.recipe,
            settings=arm.model_settings,
            precision=plan.precision_of(arm),
            seed=fit.seed,
            train=plan.labelled_rows(arm, fit.train),
            validation=plan.labelled_rows(arm, fit.validation) if fit.validation.any() else None,
            keep_weights=fit.keep_weights,
            target=plan.target,
            scored=plan.rows(fit.scored),
            compile=self.compile,
            images_on_gpu=plan.config.images_on_gpu and bool(self.request.gpus),
            cudnn_benchmark=plan.config.cudnn_benchmark,
            checkpoint=folder.scratch.checkpoint(checkpoint or fit.key),
            pause_epoch=pause_epoch,
        )
        data = arm.input.share(self.workspace, job.precision)
        if (facts := self.backlog.stored_facts(fit)) and folder.has_weights(fit.key):
            earlier = FitResult(np.empty(0), folder.weights(fit.key), facts.pop("history"), facts)
            return ScoringWork(arm.learner, job, data, earlier)
        return FitWork(arm.learner, job, data)

    def _receive(self, fit: PlannedFit, status: TaskState, event: EpochEnd | FitResult, where: ExecutionInfo) -> None:
        backlog, plan = self.backlog, self.backlog.plan
        if isinstance(event, EpochEnd):
            status.epoch = event.epoch
            self.on_epoch(fit.key, event.history)
            self.workspace.progress.changed(status)
            self.save_checkpoint(fit.key, event)
            return
        backlog.add_logits(fit, event.logits)
        facts = {"backbone": fit.arm.name, "searched": backlog.winner_for(fit), **where, **event.facts}
        result = replace(event, facts=facts)
        self.reserve.save(partial(backlog.folder.save_fit, fit.key, result, plan.hashes(fit.arm), plan.target))

    def save_checkpoint(self, name: str, event: EpochEnd) -> None:
        try:
            if event.checkpoint:
                self.backlog.folder.scratch.save_checkpoint(name, event.checkpoint)
        except OSError as error:
            if not is_full(error):
                raise
            self.workspace.progress.say("The disk is full: training goes on without this checkpoint.")


def _cost(fit: PlannedFit, plan: Plan) -> float:
    if not fit.arm.epochs:
        return LINEAR_FIT_COST
    an_epoch = 3 * plan.row_count(fit.train) + plan.row_count(fit.validation)
    return (fit.arm.epochs * an_epoch + plan.row_count(fit.scored)) * plan.size_of(fit.arm)[1]
