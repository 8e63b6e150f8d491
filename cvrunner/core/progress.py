"""The state of each task, and the listener that is told of it."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from cvrunner.core.phrases import duration

Stage = Literal["waiting", "running", "done", "failed", "skipped"]
PLURALS = {
    "embedding": "embeddings",
    "rung": "trial rungs",
    "search": "searches",
    "fit": "fits",
    "fold": "folds",
    "refit": "refits",
    "slide": "slides",
    "report": "targets' results",
}


@dataclass
class TaskState:
    title: str
    # A rung is the epochs of a trial between two decisions of the search.
    kind: Literal["fit", "fold", "embedding", "rung", "search", "slide", "refit", "report", "check"]
    cost: float = 0  # floating-point operations, roughly; 0 for work that an earlier command did
    state: Stage = "waiting"
    epoch: int = 0
    epochs: int = 0  # the most that it may train
    node: str = ""
    losses: int = 0
    error: str = ""
    count: int = 1  # of the fits that it stands for

    @property
    def unblocks_dependents(self) -> bool:
        """Returns whether the tasks that wait for this one may start. A search goes on without a trial that failed."""
        return self.state == "done" or (self.state, self.kind) == ("failed", "rung")

    @property
    def activity(self) -> str:
        return f"{self.title}: epoch {self.epoch}/{self.epochs}" if self.epochs else self.title


@dataclass
class Progress:
    """A listener, which a display subclasses. `say` gets the lines of the log, and `changed` follows each update."""

    tasks: dict[str, TaskState] = field(default_factory=dict)
    started: float = field(default_factory=time.time)

    def say(self, line: str) -> None:
        pass

    def changed(self, task: TaskState | None = None) -> None:
        pass

    def tasks_in_state(self, state: Stage) -> list[TaskState]:
        return [task for task in self.tasks.values() if task.state == state]

    def counts(self) -> str:
        tally: Counter[tuple[str, str]] = Counter()
        for task in self.tasks.values():
            tally[task.kind, task.state] += task.count
        parts = []
        for kind, plural in PLURALS.items():
            if total := sum(count for (own, _), count in tally.items() if own == kind):
                extra = [f"{tally[kind, state]} {state}" for state in ("running", "failed") if tally[kind, state]]
                parts.append(", ".join([f"{plural} {tally[kind, 'done']}/{total} done", *extra]))
        return "; ".join(parts)

    def fraction_done(self) -> float:
        """Returns the fraction of this command's work that is done.

        A running fit is expected to stop at the mean epoch of the finished ones.
        """
        stopped = [task.epoch for task in self.tasks_in_state("done") if task.epoch and task.cost]

        def share(task: TaskState) -> float:
            if task.state not in ("waiting", "running"):
                return 1
            expected = sum(stopped) / len(stopped) if stopped else task.epochs
            return task.epoch / max(expected, task.epoch + 0.5)

        total = sum(task.cost for task in self.tasks.values())
        return sum(task.cost * share(task) for task in self.tasks.values()) / total if total else 0

    def summary(self) -> str:
        done = self.fraction_done()
        if not 0 < done < 1:
            return self.counts()
        return f"{self.counts()}; about {duration((time.time() - self.started) * (1 - done) / done)} left"
