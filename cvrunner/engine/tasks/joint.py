"""The task that trains one network for all the targets of a benchmark, and stores it as a fit of each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.tasks import Task
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.engine.worker import FitWork
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, LabelledRows
from cvrunner.plan.plan import PlannedFit
from cvrunner.targets.interface import Target
from cvrunner.targets.joint import JointTarget


def redo_joint_fits_together(backlogs: Sequence[Backlog]) -> None:
    """If one target lacks a joint fit, all train it again, because they share its weights."""
    lacking = {fit.title for backlog in backlogs for fit in backlog.fits if fit.arm.is_joint}
    for backlog in backlogs if lacking else ():
        backlog.redo(fit for fit in backlog.plan.fits.values() if fit.title in lacking)


def joint_task(fits: Sequence[tuple[FitLauncher, PlannedFit]]) -> Task:
    """Returns the task of one member, given each target's fit as that member. The first target has its checkpoint."""
    (launcher, first), target = fits[0], JointTarget([each.backlog.plan.target for each, _ in fits])
    task = launcher.task(first, frozenset())
    task.status.count = len(fits)

    def work() -> FitWork:
        return FitWork(
            first.arm.learner, _joined([each.job(fit) for each, fit in fits], target), launcher.data(first.arm)
        )

    def receive(event: EpochEnd | FitResult, where: ExecutionInfo) -> None:
        if isinstance(event, EpochEnd):
            task.receive(event, where)
            return
        if event.weights:
            launcher.reserve.save(partial(launcher.backlog.folder.save_joint_weights, first.key, event.weights))
        for (each, fit), outputs in zip(fits, target.outputs, strict=True):
            joint = {"weights": first.key, "outputs": target.width, "first_output": outputs.start}
            each.store(
                fit, FitResult(event.logits[:, outputs], None, event.history, event.facts | {"joint": joint}), where
            )

    return replace(task, work=work, receive=receive)


def _joined(jobs: list[FitJob], target: JointTarget) -> FitJob:
    validating = [job.validation for job in jobs if job.validation]
    return replace(
        jobs[0],
        target=cast(Target, target),
        train=_side_by_side([job.train for job in jobs]),
        validation=_side_by_side(validating) if validating else None,
        scored=np.unique(np.concatenate([job.scored for job in jobs])),
    )


def _side_by_side(each: list[LabelledRows]) -> LabelledRows:
    """Returns the rows that any target labels, with a column of labels and one of weights for each."""
    rows = pd.Index(np.concatenate([own.rows for own in each])).unique()
    labels, weights = np.zeros((2, len(rows), len(each)))
    for column, own in enumerate(each):
        places = rows.get_indexer(own.rows)
        labels[places, column], weights[places, column] = own.labels, own.weights
    return LabelledRows(rows.to_numpy(), labels, weights, np.arange(len(rows)))
