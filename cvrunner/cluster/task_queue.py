"""The order of tasks, which is the same under every executor."""

from collections.abc import Callable, Sequence

from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import Stage, TaskState


class TaskQueue:
    """Longest first, and each after the tasks that it names. `changed` hears of every new state."""

    def __init__(self, tasks: Sequence[Task], changed: Callable[[TaskState], None]) -> None:
        self.waiting = sorted(tasks, key=lambda task: -task.status.cost)
        self._blocked, self._changed = set(tasks), changed
        self._statuses = {task.name: task.status for task in tasks}

    def ready(self) -> list[Task]:
        """The waiting tasks whose turn has come, after ending those that need no node."""
        while self._unblock():
            pass
        return [task for task in self.waiting if task not in self._blocked]

    def take(self, task: Task) -> None:
        self.waiting.remove(task)

    def put_back(self, task: Task) -> None:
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
            blocker = next((each for each in earlier if not each.lets_others_follow), None)
            if blocker and blocker.state in ("waiting", "running"):
                continue
            self._blocked.remove(task)
            if blocker:
                self.take(task)
                self.mark(task, "skipped")
            elif not task.needs_node():
                self.take(task)
                self._end_on_driver(task)
        return before - len(self.waiting)

    def _end_on_driver(self, task: Task) -> None:
        try:
            task.instead()
        except TaskError as error:
            self.fail(task, error)
        else:
            task.status.cost = 0
            self.mark(task, "done")
