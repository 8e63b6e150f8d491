"""The task that calibrates and aggregates one fold, after its fits."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_result import FoldResult
from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.progress import TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.disk import Reserve
from cvrunner.engine.worker import FoldWork
from cvrunner.plan.plan import Plan, PlannedFold

# This nominal cost serves only the order of tasks and the time left.
FOLD_COST = 6e10


def fold_logits(fold: PlannedFold, backlog: Backlog) -> FoldLogits:
    """Gathers what a fold is fitted on, once its fits are done."""
    logits = [{name: backlog.logits(key) for name, key in member.items()} for member in fold.fits]
    return replace(fold_without_logits(fold, backlog.plan), logits=logits)


def fold_without_logits(fold: PlannedFold, plan: Plan) -> FoldLogits:
    config = plan.config
    return FoldLogits(
        design=plan.study.design,
        target=plan.target,
        index=plan.patient_index,
        labels=plan.units["label"].to_numpy(),
        groups=pd.factorize(plan.units["group"])[0],
        roles=fold.roles,
        logits=[{} for _ in fold.fits],
        rules=plan.study.rules,
        select=config.select == "validation",
        seed=int(np.random.SeedSequence([config.seed, fold.repeat, fold.fold]).generate_state(1)[0]),
        arms=plan.study.arm_set.arms,
        columns=plan.study.columns,
        affine=config.calibration == "affine",
        operating_point=plan.study.threshold_criterion,
        penalties=plan.study.penalties,
    )


def fold_task(fold: PlannedFold, backlog: Backlog, reserve: Reserve) -> Task:
    def receive(result: FoldResult, _: ExecutionInfo) -> None:
        fitted_on = backlog.logits_fingerprint(fold)
        reserve.save(partial(backlog.folder.save_fold, fold.name, result, backlog.plan.units, fitted_on))

    return Task(
        name=fold.name,
        status=TaskState(fold.title, "fold", FOLD_COST),
        request=Request(),
        work=lambda: FoldWork(fold_logits(fold, backlog)),
        receive=receive,
        after=fold.fit_keys & backlog.fit_keys,
        pickle_by_value=backlog.plan.study.users_modules,
    )
