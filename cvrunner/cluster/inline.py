"""Runs tasks one after another in this process."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import closing

from cvrunner.cluster.node import Node, forget_kept, run_work
from cvrunner.cluster.resources import Resources, local_resources
from cvrunner.cluster.tasks import Task, TaskQueue
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import Progress


class InlineExecutor:
    """An executor without Ray. It calls `on_poll` after each event that a task yields."""

    def __init__(self, progress: Progress, on_poll: Callable[[], None]) -> None:
        self._progress, self._on_poll = progress, on_poll

    def nodes(self) -> list[Resources]:
        return [local_resources()]

    def run(self, tasks: Sequence[Task]) -> None:
        queue = TaskQueue(tasks, self._progress.changed)
        try:
            while ready := queue.ready():
                queue.remove(ready[0])
                self._run_one(ready[0], queue)
        finally:
            forget_kept()  # the process is the user's

    def _run_one(self, task: Task, queue: TaskQueue) -> None:
        node = Node("inline", ["0"] if task.request.gpus else [])
        with closing(run_work(task.work(), task.request, node)) as events:
            while True:
                # Only the work's own errors fail the task. One in storing its result ends the run, as under Ray.
                try:
                    event, info = next(events)
                except StopIteration:
                    return queue.mark(task, "done")
                except Exception as error:
                    if not isinstance(error, TaskError):
                        self._progress.say(traceback.format_exc().rstrip())
                    return queue.fail(task, error)
                if event is None:
                    task.status.node = info["host"]
                    queue.mark(task, "running")
                else:
                    task.receive(event, info)
                self._on_poll()
