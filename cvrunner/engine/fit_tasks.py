"""The task that trains one fit, and stores what it sends back."""

from dataclasses import replace
from functools import partial

from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.tasks import Task, Work
from cvrunner.core.progress import TaskState
from cvrunner.engine.attempts import Attempts
from cvrunner.engine.disk import Reserve
from cvrunner.models.fit import EpochEnd, FitResult
from cvrunner.plan.plan import Plan, PlannedFit

# Nominal, for the order of tasks and the time left
FROZEN_FIT_COST = 1e10


def fit_task(fit: PlannedFit, attempts: Attempts, reserve: Reserve, after: frozenset[str]) -> Task:
    backlog, plan = attempts.backlog, attempts.backlog.plan
    status = TaskState(fit.title, "fit", _cost(fit, plan), epochs=fit.arm.epochs)

    def receive(event: EpochEnd | FitResult, place: ExecutionInfo) -> None:
        if isinstance(event, EpochEnd):
            status.epoch = event.epoch
            attempts.on_epoch(fit.key, event.history)
            attempts.progress.changed(status)
            attempts.keep_checkpoint(fit.key, event)
            return
        backlog.add_logits(fit, event.logits)
        facts = {"backbone": fit.arm.name, "searched": backlog.winner_for(fit), **place, **event.facts}
        result = replace(event, facts=facts)
        reserve.save(partial(backlog.folder.save_fit, fit.key, result, plan.hashes(fit.arm), plan.target))

    def attempt() -> Work:
        return attempts.work(fit, backlog.winner_for(fit), fit.key)

    return Task(fit.key, status, attempts.request, attempt, receive, after)


def _cost(fit: PlannedFit, plan: Plan) -> float:
    if fit.arm.is_frozen:
        return FROZEN_FIT_COST
    an_epoch = 3 * plan.image_count(fit.train) + plan.image_count(fit.stop)
    return (fit.arm.epochs * an_epoch + plan.image_count(fit.scored)) * plan.backbones[fit.arm.name].flops
