"""The tasks of the permutation tests, each of which scores one arm under a batch of permutations."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from cvrunner.aggregation.permutations import PermutationJob, ProbeRecipe
from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.progress import TaskState
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.disk import Reserve
from cvrunner.engine.tasks.fits import LINEAR_FIT_COST
from cvrunner.engine.tasks.folds import fold_without_logits
from cvrunner.engine.worker import PermutationWork
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.arms import Arm
from cvrunner.plan.permutations import PermutationTest, permutation_tests
from cvrunner.plan.plan import Plan
from cvrunner.runs.permutations import save_batch, stored_batch
from cvrunner.targets.penalty import AUTO


@dataclass(frozen=True)
class PendingBatch:
    test: PermutationTest
    name: str
    numbers: range

    def task(self, backlog: Backlog, workspace: Workspace, reserve: Reserve, preparing: frozenset[str]) -> Task:
        """Returns the task. It needs no fit, and waits only for the tasks that are `preparing` a probe's features."""

        def receive(scores: np.ndarray, _: ExecutionInfo) -> None:
            reserve.save(partial(save_batch, backlog.folder, self.name, self.numbers, scores))

        title = f"permutations {max(self.numbers[0], 1)} to {self.numbers[-1]} of {self.test.arm}"
        return Task(
            name=self.name,
            status=TaskState(title, "refit", LINEAR_FIT_COST * len(backlog.plan.folds) * len(self.numbers)),
            request=Request(),
            work=partial(self._work, backlog.plan, workspace),
            receive=receive,
            after=preparing,
        )

    def _work(self, plan: Plan, workspace: Workspace) -> PermutationWork:
        test, arm = self.test, self.test.probe
        columns = {name: table for name, table in plan.study.columns.items() if name == test.arm}
        alone = partial(
            replace, arms=[test.arm], columns=columns, rules=[test.rule], select=False, operating_point=None
        )
        repeats = [
            [alone(fold_without_logits(fold, plan)) for fold in folds]
            for _, folds in groupby(plan.folds, lambda fold: fold.repeat)
        ]
        probe = _probe_recipe(plan, arm) if arm else None
        job = PermutationJob((test.arm, test.rule.name), test.metric, repeats, probe, test.shuffle, self.numbers)
        return PermutationWork(
            job, arm.input.share(workspace, plan.precision_of(arm)) if arm else None, plan.input_rows
        )


def _probe_recipe(plan: Plan, arm: Arm) -> ProbeRecipe:
    rows = plan.labelled_rows(arm, np.ones(len(plan.units), bool)).rows
    c = None if arm.recipe.penalty == AUTO else arm.learner.refit_c(arm.recipe, {})
    return ProbeRecipe(rows, pd.factorize(plan.units["patient"])[0], c)


def pending_batches(backlog: Backlog) -> list[PendingBatch]:
    return [
        PendingBatch(test, name, numbers)
        for test in permutation_tests(backlog.plan)
        for name, numbers in test.batches.items()
        if stored_batch(backlog.folder, name) is None
    ]
