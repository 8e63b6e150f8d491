"""Writes status.json as a run goes, and reads it for `cvrunner status`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace

from cvrunner.core.buckets import BucketError
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.progress import Progress, TaskState
from cvrunner.core.urls import with_urls
from cvrunner.runs.folder import RunFolder

SECONDS_BETWEEN_WRITES, SECONDS_BETWEEN_UPLOADS = 1, 10
# With thousands of tasks, the file is written less often, so that it takes little of the driver's time.
TASKS_PER_SECOND = 200


@dataclass(frozen=True)
class Status:
    state: str  # stays first: a status.json that was cut short is recognised by it
    message: str
    started: float
    updated: float
    tasks: dict[str, TaskState]


def read_status(folder: RunFolder) -> Status | None:
    match from_json(folder.store.read("status.json")):
        case {"state": state, "message": message, "started": started, "updated": updated, "tasks": tasks}:
            return Status(state, message, started, updated, {name: TaskState(**task) for name, task in tasks.items()})
    return None


class StatusFile:
    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self._folder, self._progress, self._written = folder, progress, 0.0

    def refresh(self) -> None:
        """Records the progress, unless it was recorded a moment ago."""
        pause = SECONDS_BETWEEN_UPLOADS if self._folder.store.is_in_bucket else SECONDS_BETWEEN_WRITES
        if time.time() - self._written > max(pause, len(self._progress.tasks) / TASKS_PER_SECOND):
            self._write("running")

    @contextmanager
    def recording_final_state(self) -> Iterator[None]:
        """Records whether the block completed, failed or was interrupted."""
        try:
            yield
        except InputError as error:
            if self._written:  # else the status is still that of the run which this command left alone
                self._write("failed", str(error))
            raise
        except (KeyboardInterrupt, SystemExit):
            self._write("interrupted")
            raise
        except Exception as error:
            self._write("failed", str(error))
            raise
        self._write("complete")

    def _write(self, state: str, message: str = "") -> None:
        self._written = time.time()
        status = Status(state, with_urls(message), self._progress.started, self._written, self._progress.tasks)
        # A full disk is reported by the write of a result, and a bucket's failure must not hide an earlier error.
        with suppress(OSError, *([BucketError] if state in ("failed", "interrupted") else [])):
            self._folder.store.write("status.json", as_json(asdict(replace(status, tasks=_with_urls(status.tasks)))))


def _with_urls(tasks: dict[str, TaskState]) -> dict[str, TaskState]:
    return {name: replace(task, error=with_urls(task.error)) if task.error else task for name, task in tasks.items()}


def record_interruption(folder: RunFolder) -> None:
    """Marks a running command as interrupted, and removes its inputs, when it has no time to end as usual."""
    if (status := read_status(folder)) and status.state == "running":
        folder.store.write("status.json", as_json(asdict(replace(status, state="interrupted"))))
        folder.scratch.inputs.clear()
