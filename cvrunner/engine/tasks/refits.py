"""The tasks that fit each repeat again without parts of the cohort, for the standard errors of its comparisons."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import pandas as pd

from cvrunner.aggregation.refits import RefitJob, refittable_rules, refitted_models
from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.progress import TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.disk import Reserve
from cvrunner.engine.tasks.fits import LINEAR_FIT_COST
from cvrunner.engine.tasks.folds import FOLD_COST, fold_logits
from cvrunner.engine.worker import RefitWork
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import PlannedFold
from cvrunner.runs.refits import refit_name, save_replicates, stored_replicates

# The refits of a probe cost about as much as this many fits.
REFIT_COST = 4


@dataclass(frozen=True)
class PendingRefit:
    repeat: int
    folds: list[PlannedFold]
    probes: list[Arm]  # the arms that are fitted again, from their features

    @property
    def fold_names(self) -> list[str]:
        return [fold.name for fold in self.folds]

    def is_finished(self, backlog: Backlog) -> bool:
        """Returns whether the stored refits stand. They do when only a user's rule has the folds done again."""
        config, target = backlog.plan.config, backlog.plan.target
        table = stored_replicates(backlog.folder, self.repeat, self.fold_names, target, config)
        is_stored = table is not None and target.primary_metric(config.primary_metric) in table
        return is_stored and all(map(backlog.is_stored, self.folds))

    def task(self, backlog: Backlog, workspace: Workspace, reserve: Reserve, preparing: frozenset[str]) -> Task:
        """Returns the task, which waits for its folds and for the tasks that are `preparing` the probes' features."""

        def receive(table: pd.DataFrame, _: ExecutionInfo) -> None:
            reserve.save(partial(save_replicates, backlog.folder, self.repeat, self.fold_names, table))

        fits = {member[arm.name] for fold in self.folds for member in fold.fits for arm in self.probes}
        cost = FOLD_COST + REFIT_COST * LINEAR_FIT_COST * len(fits)
        return Task(
            name=refit_name(self.repeat, self.fold_names),
            status=TaskState(f"refits of repeat {self.repeat}", "refit", cost),
            request=Request(),
            work=partial(self._work, backlog, workspace),
            receive=receive,
            after=preparing | {fold.name for fold in backlog.folds if fold.name in self.fold_names},
        )

    def _work(self, backlog: Backlog, workspace: Workspace) -> RefitWork:
        plan = backlog.plan

        def c_of(arm: Arm, key: str) -> float:
            """Neither a search nor the choice of a penalty is repeated, so its winner stands."""
            recipe = arm.searched(backlog.winner_for(plan.fits[key])).recipe
            return arm.learner.refit_c(recipe, backlog.folder.fit_facts(key) or {})

        folds = [replace(fold_logits(fold, backlog), rules=refittable_rules(plan.study.rules)) for fold in self.folds]
        penalties = [
            [{arm.name: c_of(arm, member[arm.name]) for arm in self.probes} for member in fold.fits]
            for fold in self.folds
        ]
        job = RefitJob(self.repeat, folds, penalties, plan.config.seed, plan.target.paired_metrics)
        features = {arm.name: arm.input.share(workspace, plan.precision_of(arm)) for arm in self.probes}
        return RefitWork(job, features, plan.input_rows)


def pending_refits(backlog: Backlog) -> list[PendingRefit]:
    """Returns none for a study without two models to refit, with one test set, or with too few groups."""
    plan, study = backlog.plan, backlog.plan.study
    probes = [arm for arm in plan.arms if arm.learner.is_linear]
    models = refitted_models(study.arm_set, refittable_rules(study.rules), [arm.name for arm in probes])
    if not plan.config.refits or len(plan.folds) < 2 or len(models) < 2 or plan.units["group"].nunique() < FEW_GROUPS:
        return []
    repeats = [PendingRefit(repeat, list(own), probes) for repeat, own in groupby(plan.folds, lambda fold: fold.repeat)]
    return [each for each in repeats if not each.is_finished(backlog)]
