"""The tasks that fit each repeat again without parts of the cohort, for the standard errors of its comparisons."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import cast

import numpy as np
import pandas as pd

from cvrunner.aggregation.refits import RefitJob, are_nested, cheap_rules, replicates_table
from cvrunner.cluster.node import ExecutionInfo, Node
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task, Work
from cvrunner.core.progress import TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.disk import Reserve
from cvrunner.engine.fit_tasks import FROZEN_FIT_COST
from cvrunner.engine.fold_tasks import FOLD_COST, fold_logits
from cvrunner.engine.on_node import SharedItems
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.plan.plan import PlannedFold
from cvrunner.runs.refits import refit_name, save_replicates, stored_replicates

# The refits of a probe cost about as much as this many fits.
REFIT_COST = 4


@dataclass(frozen=True)
class PendingRefit:
    repeat: int
    folds: list[PlannedFold]
    probes: list[str]  # the arms whose features it needs

    @property
    def fold_names(self) -> list[str]:
        return [fold.name for fold in self.folds]


def pending_refits(backlog: Backlog) -> list[PendingRefit]:
    """None for a study that has nothing to compare, or too few groups for a jackknife."""
    plan = backlog.plan
    series = plan.study.arm_set.series(cheap_rules(plan.study.rules))
    if not plan.config.refits or plan.study.design != "cv" or len(series) < 2:
        return []
    if plan.units["group"].nunique() < FEW_GROUPS:
        return []
    probes = [arm.name for arm in plan.arms if arm.learner.name == "probe"]
    repeats = [PendingRefit(repeat, list(own), probes) for repeat, own in groupby(plan.folds, lambda fold: fold.repeat)]
    has_cheap_arms = probes or plan.study.arm_set.without_images
    return [
        each
        for each in repeats
        if (has_cheap_arms or are_nested([fold.roles for fold in each.folds])) and not _is_finished(each, backlog)
    ]


def _is_finished(pending: PendingRefit, backlog: Backlog) -> bool:
    """Not merely when no fold is left to do: a user's rule has its folds redone, but takes no part here."""
    for fold in pending.folds:
        facts = backlog.folder.fold_facts(fold.name)
        if not facts or fold.fit_keys & backlog.fit_keys or facts["logits"] != backlog.logits_fingerprint(fold):
            return False
    return stored_replicates(backlog.folder, pending.repeat, pending.fold_names) is not None


def refit_task(
    pending: PendingRefit,
    backlog: Backlog,
    features: Mapping[str, Callable[[], SharedItems]],
    embeddings: frozenset[str],
    reserve: Reserve,
) -> Task:
    """`features` has each probe's, which exist once the tasks called `embeddings` are done."""
    plan = backlog.plan

    def probe_c(fold: PlannedFold) -> dict[str, float]:
        """A search is not repeated: its winner stands."""
        fits = {name: plan.fits[fold.fits[0][name]] for name in pending.probes}
        return {name: fit.arm.searched(backlog.winner_for(fit)).recipe.probe_c for name, fit in fits.items()}

    def attempt() -> Work:
        folds = [replace(fold_logits(fold, backlog), rules=cheap_rules(plan.study.rules)) for fold in pending.folds]
        strengths = list(map(probe_c, pending.folds))
        job = RefitJob(pending.repeat, folds, strengths, plan.config.seed, plan.target.paired_metrics)
        return partial(refit, job, {name: features[name]() for name in pending.probes})

    def receive(table: pd.DataFrame, _: ExecutionInfo) -> None:
        reserve.save(partial(save_replicates, backlog.folder, pending.repeat, pending.fold_names, table))

    fits = {member[name] for fold in pending.folds for member in fold.fits for name in pending.probes}
    status = TaskState(
        f"refits of repeat {pending.repeat}", "refit", FOLD_COST + REFIT_COST * FROZEN_FIT_COST * len(fits)
    )
    after = embeddings | {fold.name for fold in backlog.folds if fold.name in pending.fold_names}
    return Task(refit_name(pending.repeat, pending.fold_names), status, Request(), attempt, receive, after)


def refit(job: RefitJob, features: Mapping[str, SharedItems], node: Node) -> Iterator[pd.DataFrame]:
    yield replicates_table(job, {arm: cast(np.ndarray, shared.open(node)) for arm, shared in features.items()})
