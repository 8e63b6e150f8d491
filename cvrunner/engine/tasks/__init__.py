"""Turns a backlog into tasks, and runs them. Each kind of task has a file here."""

import time
from collections.abc import Callable, Collection
from functools import partial

from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import RunError
from cvrunner.core.phrases import bullets, counted
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.disk import Reserve, reserve_bytes
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.engine.tasks.folds import fold_task
from cvrunner.engine.tasks.permutations import pending_batches
from cvrunner.engine.tasks.refits import pending_refits
from cvrunner.engine.tasks.searches import SearchTasks
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.fit import History


class PendingTasks:
    """These are the tasks of all that a backlog lacks. An input is prepared only if a task needs it."""

    def __init__(
        self,
        backlog: Backlog,
        workspace: Workspace,
        allocation: Allocation,
        compiled: Collection[str],
        reserve: Reserve,
        on_epoch: Callable[[str, History], None],
    ) -> None:
        self.backlog, plan, refits = backlog, backlog.plan, pending_refits(backlog)
        batches = pending_batches(backlog)
        refitted = [*(arm for refit in refits for arm in refit.probes), *(batch.test.probe for batch in batches)]
        self.preparing: list[Task] = []  # the inputs, which several arms or targets may share
        self.own: list[Task] = []
        self.prepared: dict[str, frozenset[str]] = {}  # the names of the tasks that prepare each arm's input
        self.launchers: dict[str, FitLauncher] = {}
        for arm in plan.arms:
            fits = [fit for fit in backlog.fits if fit.arm is arm]
            if not fits and not any(arm is each for each in refitted):
                continue
            prepare = partial(arm.input.prepare, workspace, plan.precision_of(arm), allocation.machines.request())
            self.preparing += (first := workspace.once(("preparing", arm.name), prepare))
            self.prepared[arm.name] = prepared = frozenset(task.name for task in first)
            launcher = FitLauncher(
                backlog, workspace, allocation.request_of(arm), arm.name in compiled, reserve, on_epoch
            )
            self.launchers[arm.name] = launcher
            searches = [
                key for key in dict.fromkeys(fit.search for fit in fits) if key and not backlog.folder.search(key)
            ]
            self.own += [task for key in searches for task in SearchTasks(plan.searches[key], launcher).tasks(prepared)]
            self.own += [
                launcher.task(fit, prepared.union(key for key in searches if key == fit.search)) for fit in fits
            ]
        self.own += [fold_task(fold, backlog, reserve) for fold in backlog.folds]
        self.own += [
            refit.task(backlog, workspace, reserve, frozenset().union(*self.prepared.values())) for refit in refits
        ]
        self.own += [
            batch.task(backlog, workspace, reserve, self.prepared.get(batch.test.arm, frozenset())) for batch in batches
        ]


def run_pending(
    backlog: Backlog, workspace: Workspace, allocation: Allocation, on_epoch: Callable[[str, History], None]
) -> None:
    """Runs all that the backlog lacks."""
    if not backlog.folds and not pending_refits(backlog) and not pending_batches(backlog):
        return
    reserve, progress = Reserve(workspace.scratch, reserve_bytes(backlog.plan)), workspace.progress
    pending = PendingTasks(backlog, workspace, allocation, allocation.arms_to_compile(backlog.fits), reserve, on_epoch)
    # Arms on one network share its embeddings.
    tasks = list({task.name: task for task in (*pending.preparing, *pending.own)}.values())

    progress.tasks |= {task.name: task.status for task in tasks}
    progress.started = time.time()  # start-up says nothing about the time left
    allocation.machines.run(tasks)
    statuses = (task.status for task in tasks)
    if failed := [status for status in statuses if status.state == "failed" and not status.unblocks_dependents]:
        heading = f"The run is incomplete: {counted(len(failed), 'task')} failed. Finished fits are kept."
        raise RunError(bullets(heading, (f"{status.title}: {status.error}" for status in failed)))
