"""Defines a task, the executors' interface, and the queue that gives every executor the same order of tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cvrunner.cluster.node import ExecutionInfo, Node
from cvrunner.cluster.resources import Request, Resources
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import Stage, TaskState

Work = Callable[[Node], Iterator[Any]]


@dataclass(frozen=True, eq=False)
class Task:
    """A unit of work. Only the function that `work` returns runs on a node, and the others run on the driver."""

    name: str
    status: TaskState
    request: Request
    work: Callable[[], Work]  # called at each attempt, so that a retry starts from the newest checkpoint
    receive: Callable[[Any, ExecutionInfo], None]  # called with each event that the work yields
    after: frozenset[str] = frozenset()  # the names of the tasks that must end first
    needs_node: Callable[[], bool] = lambda: True  # asked once, when the tasks before it have ended
    run_on_driver: Callable[[], None] = lambda: None  # called if it needs no node; may raise TaskError
    pickle_by_value: frozenset[str] = frozenset()  # modules that a node may lack, sent as code with the work
    is_short: bool = False  # if so, it may wait in line at a worker, which then never waits for the driver

    @classmethod
    def on_driver(cls, name: str, status: TaskState, action: Callable[[], None], after: frozenset[str]) -> "Task":
        """Returns a task that only calls `action` on the driver, once the tasks in `after` have ended."""
        return cls(name, status, Request(), lambda: lambda _: iter(()), lambda *_: None, after, lambda: False, action)


class Executor(Protocol):
    """Runs tasks, on Ray or in this process."""

    def run(self, tasks: Sequence[Task]) -> None:
        """Returns when each task's status says done, failed, or skipped because one before it failed."""

    def nodes(self) -> list[Resources]:
        """Returns the resources of each node that is alive now."""


class TaskQueue:
    """Orders tasks longest first, each after those that it depends on, and calls `changed` with every new state."""

    def __init__(self, tasks: Sequence[Task], changed: Callable[[TaskState], None]) -> None:
        self.waiting = sorted(tasks, key=lambda task: -task.status.cost)
        self._blocked, self._changed = set(tasks), changed
        self._statuses = {task.name: task.status for task in tasks}

    def ready(self) -> list[Task]:
        """Returns the waiting tasks whose dependencies have ended, after running those that need no node."""
        while self._unblock():
            pass
        return [task for task in self.waiting if task not in self._blocked]

    def remove(self, task: Task) -> None:
        self.waiting.remove(task)

    def requeue(self, task: Task) -> None:
        self.waiting.insert(0, task)
        self.mark(task, "waiting")

    def mark(self, task: Task, state: Stage) -> None:
        task.status.state = state
        self._changed(task.status)

    def fail(self, task: Task, error: BaseException) -> None:
        task.status.error = str(error) if isinstance(error, TaskError) else f"{type(error).__name__}: {error}"
        self.mark(task, "failed")

    def _unblock(self) -> int:
        """Goes through the blocked tasks once, and returns how many of them it ended."""
        before = len(self.waiting)
        for task in [task for task in self.waiting if task in self._blocked]:
            earlier = (self._statuses[name] for name in task.after)
            blocker = next((each for each in earlier if not each.unblocks_dependents), None)
            if blocker and blocker.state in ("waiting", "running"):
                continue
            self._blocked.remove(task)
            if blocker:
                self.remove(task)
                self.mark(task, "skipped")
            elif not task.needs_node():
                self.remove(task)
                self._run_on_driver(task)
        return before - len(self.waiting)

    def _run_on_driver(self, task: Task) -> None:
        try:
            task.run_on_driver()
        except TaskError as error:
            self.fail(task, error)
        else:
            task.status.cost = 0
            self.mark(task, "done")
