"""status.json: written as a run goes, and read by `cvrunner status`."""

import time
from contextlib import suppress
from dataclasses import asdict

from cvrunner.errors import InputError
from cvrunner.files import as_json, read_json
from cvrunner.progress import Progress, TaskProgress, duration
from cvrunner.run_folder import RunFolder

SECONDS_BETWEEN_WRITES = 1


class StatusFile:
    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self._folder, self._progress, self.written = folder, progress, 0.0

    def refresh(self) -> None:
        if time.time() - self.written > SECONDS_BETWEEN_WRITES:
            self.write("running")

    def write(self, state: str, message: str = "") -> None:
        self.written = time.time()
        tasks = {name: asdict(task) for name, task in self._progress.tasks.items()}
        times = {"started": self._progress.started, "updated": self.written}
        with suppress(OSError):  # a full disk is reported by the write of a result
            self._folder.store.write(
                "status.json", as_json({"state": state, "message": message, **times, "tasks": tasks})
            )


def describe(folder: RunFolder) -> list[str]:
    record, live = folder.record(), folder.is_live()
    status = read_json(folder.status) or {}
    if not (record or live or status):
        raise InputError(f"No run has started in {folder.path}.")
    if live and status.get("state") != "running":
        return ["running: reading its inputs or writing its report"]
    progress = Progress({name: TaskProgress(**task) for name, task in status.get("tasks", {}).items()})
    progress.started = status.get("started", 0)
    if live:
        lines = ["running", progress.summary()]
        lines += [f"  {task.activity} on {task.node}" for task in progress.having("running")]
    else:
        damaged = [fold["name"] for fold in (record or {}).get("folds", []) if not folder.fold_facts(fold["name"])]
        state = status.get("state", "complete" if record and not damaged else "stopped")
        if state == "running":
            state = (
                f"dead: its command ended without a word, last heard {duration(time.time() - status['updated'])} ago"
            )
        elif state == "complete" and damaged:
            state = f"damaged: folds {', '.join(damaged)} are missing or cut short"
        for task in progress.having("running"):
            task.state = "waiting"
        lines = [state, progress.counts()]
        if state != "complete":
            lines.append("Repeat the command to carry on.")
    failures = [f"  failed: {task.title}: {task.error}" for task in progress.having("failed")]
    return [line for line in (*lines, *(failures or [status.get("message", "")])) if line]
