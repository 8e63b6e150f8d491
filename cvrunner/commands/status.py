"""`cvrunner status` shows the progress and the failures of a run, or a model's card. It writes nothing."""

import time
from pathlib import Path

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import duration
from cvrunner.core.progress import Progress
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import RunRecord
from cvrunner.runs.status_file import Status, read_status


def describe_status(path: Path) -> list[str]:
    if buckets.is_file(path):
        from cvrunner.runs.model_file import ExportedModel

        return ExportedModel(path).card.splitlines()
    folder = RunFolder(path)
    record, live, status = folder.record(), folder.scratch.is_locked(), read_status(folder)
    if not (record or live or status):
        raise InputError(f"No run has started in {folder.path}.")
    if live and not (status and status.state == "running"):
        return ["running: reading its inputs or writing its report"]

    progress = Progress(status.tasks, status.started) if status else Progress()
    if live:
        lines = ["running", progress.summary()]
        lines += [f"  {task.activity} on {task.node}" for task in progress.tasks_in_state("running")]
    else:
        state = _final_state(folder, record, status)
        for task in progress.tasks_in_state("running"):
            task.state = "waiting"
        lines = [state, progress.counts(), "" if state == "complete" else "Repeat the command to carry on."]
    failures = [f"  failed: {task.title}: {task.error}" for task in progress.tasks_in_state("failed")]
    return [line for line in (*lines, *(failures or [status.message if status else ""])) if line]


def _final_state(folder: RunFolder, record: RunRecord | None, status: Status | None) -> str:
    damaged = [fold.name for fold in (record.folds if record else []) if not folder.fold_facts(fold.name)]
    if not status:
        return "stopped" if damaged else "complete"
    if status.state == "running":
        return f"dead: its command ended without a word, last heard {duration(time.time() - status.updated)} ago"
    if status.state == "complete" and damaged:
        return f"damaged: folds {', '.join(damaged)} are missing or cut short"
    return status.state
