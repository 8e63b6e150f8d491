"""Puts the tasks of a benchmark's targets into one queue, where some of their fits share a task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import TaskState
from cvrunner.engine.tasks import PendingTasks
from cvrunner.engine.tasks.fits import LINEAR_FIT_COST, FitLauncher
from cvrunner.engine.tasks.joint import joint_task
from cvrunner.engine.worker import BatchWork
from cvrunner.models.fit import FitResult
from cvrunner.plan.plan import PlannedFit

# One probe takes less time than sending it to a node does.
PROBES_PER_TASK = 32


class BenchmarkTasks:
    """A task is named and titled after its target, unless several share it."""

    def __init__(self, pending: Mapping[str, PendingTasks]) -> None:
        self._pending = pending
        self._errors: dict[str, str] = {}
        self._of_target: dict[str, list[TaskState]] = defaultdict(list)
        self._shared_by: dict[tuple[str, str], str] = {}  # the task of a target's fit, by both their names
        preparing = {task.name: task for each in pending.values() for task in each.preparing}
        for name, each in pending.items():
            self._of_target[name] += [preparing[task.name].status for task in each.preparing]
        self.tasks = [*preparing.values(), *self._shared_fits()]
        self.tasks += [task for name in pending for task in self._own_tasks(name, set(preparing))]

    def failures(self) -> dict[str, str]:
        """Returns the first error of each target that the run left incomplete."""
        failed = (
            (name, f"{status.title}: {status.error}")
            for name, statuses in self._of_target.items()
            for status in reversed(statuses)
            if status.state == "failed" and not status.unblocks_dependents
        )
        return dict(failed) | self._errors

    def _shared_fits(self) -> Iterator[Task]:
        """Yields a task for the probes, or the joint network, that the targets fit as one member of one arm."""
        members: dict[tuple[str, str], dict[str, PlannedFit]] = defaultdict(dict)
        for name, each in self._pending.items():
            for fit in each.backlog.fits:
                if fit.arm.is_joint or (fit.arm.learner.is_linear and not fit.search):
                    members[fit.arm.name, fit.title][name] = fit
        for (arm, title), of_targets in members.items():
            names, first = list(of_targets), next(iter(of_targets.values()))
            size = len(names) if first.arm.is_joint else PROBES_PER_TASK
            for part in (names[start : start + size] for start in range(0, len(names), size)):
                fits = [(self._pending[name].launchers[arm], of_targets[name]) for name in part]
                task = joint_task(fits) if first.arm.is_joint else self._batch_task(title, part, fits)
                after = self._pending[part[0]].prepared[arm]
                for name in part:
                    self._shared_by[name, of_targets[name].key] = task_name = f"{part[0]}/{task.name}"
                    self._of_target[name].append(task.status)
                yield replace(task, name=task_name, after=after)

    def _batch_task(self, title: str, names: list[str], fits: Sequence[tuple[FitLauncher, PlannedFit]]) -> Task:
        (launcher, first), status = fits[0], TaskState(title, "fit", LINEAR_FIT_COST * len(fits), count=len(fits))

        def work() -> BatchWork:
            return BatchWork(first.arm.learner, [each.job(fit) for each, fit in fits], launcher.data(first.arm))

        def receive(results: list[FitResult | str], where: ExecutionInfo) -> None:
            for name, (each, fit), result in zip(names, fits, results, strict=True):
                if isinstance(result, str):
                    self._errors.setdefault(name, f"{title}: {result}")
                else:
                    each.store(fit, result, where)

        return Task(first.key, status, launcher.request, work, receive, is_short=True)

    def _own_tasks(self, name: str, preparing: set[str]) -> Iterator[Task]:
        def renamed(task: str) -> str:
            return task if task in preparing else self._shared_by.get((name, task), f"{name}/{task}")

        for task in self._pending[name].own:
            if (name, task.name) not in self._shared_by:
                task.status.title = f"{name}: {task.status.title}"
                self._of_target[name].append(task.status)
                yield replace(
                    task,
                    name=renamed(task.name),
                    after=frozenset(map(renamed, task.after)),
                    needs_node=partial(self._needs_node, name, task),
                    run_on_driver=partial(self._run_on_driver, name, task),
                    is_short=task.status.kind in ("fold", "refit"),
                )

    def _needs_node(self, name: str, task: Task) -> bool:
        return name not in self._errors and task.needs_node()

    def _run_on_driver(self, name: str, task: Task) -> None:
        if name in self._errors:
            raise TaskError(f"a probe of this target failed ({self._errors[name]})")
        task.run_on_driver()
