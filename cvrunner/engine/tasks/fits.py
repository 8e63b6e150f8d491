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
from cvrunner.models.dataset import SharedDataset
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, History, LabelledRows
from cvrunner.plan.arms import Arm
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
        work, receive = partial(self.work, fit), partial(self._receive, fit, status)
        return Task(fit.key, status, self.request, work, receive, after, pickle_by_value=fit.arm.learner.modules)

    def work(
        self, fit: PlannedFit, trial: dict[str, float] | None = None, checkpoint: str = "", pause_epoch: int = 0
    ) -> FitWork:
        """Returns the next attempt at a fit, or at a `trial` of a search, which has a `checkpoint` of its own."""
        job, data, folder = self.job(fit, trial, checkpoint, pause_epoch), self.data(fit.arm), self.backlog.folder
        if (facts := self.backlog.stored_facts(fit)) and folder.has_weights(fit.key):
            earlier = FitResult(np.empty(0), folder.weights(fit.key), facts.pop("history"), facts)
            return ScoringWork(fit.arm.learner, job, data, earlier)
        return FitWork(fit.arm.learner, job, data)

    def job(
        self, fit: PlannedFit, trial: dict[str, float] | None = None, checkpoint: str = "", pause_epoch: int = 0
    ) -> FitJob:
        """Returns the job of `work`. Its rows are numbered as those of the input."""
        plan, arm = self.backlog.plan, fit.arm.searched(trial or self.backlog.winner_for(fit))

        def labelled(units: np.ndarray) -> LabelledRows:
            own = plan.labelled_rows(arm, units)
            return replace(own, rows=plan.input_rows[own.rows])

        return FitJob(
            recipe=arm.recipe,
            settings=arm.model_settings,
            precision=plan.precision_of(arm),
            seed=fit.seed,
            train=labelled(fit.train),
            validation=labelled(fit.validation) if fit.validation.any() else None,
            keep_weights=fit.keep_weights,
            target=plan.target,
            scored=plan.input_rows[plan.rows(fit.scored)],
            compile=self.compile,
            images_on_gpu=plan.config.images_on_gpu and bool(self.request.gpus),
            cudnn_benchmark=plan.config.cudnn_benchmark,
            activation_checkpointing=arm.checkpoints_activations,
            ranks=self.request.ranks,
            checkpoint=self.backlog.folder.scratch.checkpoint(checkpoint or fit.key) if arm.epochs else None,
            pause_epoch=pause_epoch,
        )

    def data(self, arm: Arm) -> SharedDataset:
        return arm.input.share(self.workspace, self.backlog.plan.precision_of(arm))

    def _receive(self, fit: PlannedFit, status: TaskState, event: EpochEnd | FitResult, where: ExecutionInfo) -> None:
        if isinstance(event, FitResult):
            self.store(fit, event, where)
            return
        status.epoch = event.epoch
        self.on_epoch(fit.key, event.history)
        self.workspace.progress.changed(status)
        self.save_checkpoint(fit.key, event)

    def store(self, fit: PlannedFit, result: FitResult, where: ExecutionInfo) -> None:
        backlog, plan = self.backlog, self.backlog.plan
        facts = {"backbone": fit.arm.name, "searched": backlog.winner_for(fit), **where, **result.facts}
        result = replace(result, logits=result.logits[plan.input_rows], facts=facts)
        backlog.add_logits(fit, result.logits)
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
