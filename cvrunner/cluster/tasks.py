"""A unit of work, and what runs it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cvrunner.cluster.node import Node, Place
from cvrunner.cluster.resources import Request, Resources
from cvrunner.core.progress import TaskState

Work = Callable[[Node], Iterator[Any]]


@dataclass(frozen=True, eq=False)
class Task:
    """Only the work that `work` returns runs on a node. The other functions run on the driver."""

    name: str
    status: TaskState
    request: Request
    work: Callable[[], Work]  # called at each attempt, so that a retry starts from the newest checkpoint
    receive: Callable[[Any, Place], None]  # each thing that the work yields, and from where
    after: frozenset[str] = frozenset()  # the names of other tasks
    needs_node: Callable[[], bool] = lambda: True  # asked once, when the tasks before it have ended
    instead: Callable[[], None] = lambda: None  # what to do if it needs none; may raise TaskError
    carries: frozenset[str] = frozenset()  # modules that a node may lack, whose code travels with the work

    @classmethod
    def on_driver(cls, name: str, status: TaskState, action: Callable[[], None], after: frozenset[str]) -> "Task":
        return cls(name, status, Request(), lambda: lambda _: iter(()), lambda *_: None, after, lambda: False, action)


class Executor(Protocol):
    def run(self, tasks: Sequence[Task]) -> None:
        """Returns when each task's status says done, failed, or skipped because one before it failed."""

    def nodes(self) -> list[Resources]:
        """What there is to run on, at this moment."""
