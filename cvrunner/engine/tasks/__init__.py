"""Turns a backlog into tasks, and runs them. Each kind of task has a file here."""

import time
from collections.abc import Callable

from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import RunError
from cvrunner.core.phrases import bullets, counted
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.disk import Reserve, reserve_bytes
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.engine.tasks.folds import fold_task
from cvrunner.engine.tasks.refits import pending_refits
from cvrunner.engine.tasks.searches import SearchTasks
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.fit import History


def run_pending(
    backlog: Backlog, workspace: Workspace, allocation: Allocation, on_epoch: Callable[[str, History], None]
) -> None:
    """Runs all that the backlog lacks. An input is prepared only if a task needs it."""
    plan, progress, machines = backlog.plan, workspace.progress, allocation.machines
    refits = pending_refits(backlog)
    if not backlog.folds and not refits:
        return
    reserve, compiled = Reserve(workspace.scratch, reserve_bytes(plan)), allocation.arms_to_compile(backlog.fits)

    tasks: list[Task] = []
    preparing: frozenset[str] = frozenset()
    for arm in plan.arms:
        fits = [fit for fit in backlog.fits if fit.arm is arm]
        if not fits and not any(arm in refit.probes for refit in refits):
            continue
        first = arm.input.prepare(workspace, plan.precision_of(arm), machines.request())
        prepared = frozenset(task.name for task in first)
        launcher = FitLauncher(backlog, workspace, allocation.request_of(arm), arm.name in compiled, reserve, on_epoch)
        searches = [key for key in dict.fromkeys(fit.search for fit in fits) if key and not backlog.folder.search(key)]
        tasks += first
        tasks += [task for key in searches for task in SearchTasks(plan.searches[key], launcher).tasks(prepared)]
        tasks += [launcher.task(fit, prepared.union(key for key in searches if key == fit.search)) for fit in fits]
        preparing |= prepared
    tasks += [fold_task(fold, backlog, reserve) for fold in backlog.folds]
    tasks += [refit.task(backlog, workspace, reserve, preparing) for refit in refits]
    tasks = list({task.name: task for task in tasks}.values())  # arms on one network share its embeddings

    progress.tasks |= {task.name: task.status for task in tasks}
    progress.started = time.time()  # start-up says nothing about the time left
    machines.run(tasks)
    statuses = (task.status for task in tasks)
    if failed := [status for status in statuses if status.state == "failed" and not status.unblocks_dependents]:
        heading = f"The run is incomplete: {counted(len(failed), 'task')} failed. Finished fits are kept."
        raise RunError(bullets(heading, (f"{status.title}: {status.error}" for status in failed)))
