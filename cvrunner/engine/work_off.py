"""Turns a backlog into tasks, and runs them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import RunError
from cvrunner.core.phrases import bullets, counted
from cvrunner.core.progress import Progress
from cvrunner.engine.admission import admit, largest_footprint, may_share
from cvrunner.engine.attempts import Attempts
from cvrunner.engine.backlog import Backlog
from cvrunner.engine.disk import Reserve, is_full, plan_bytes, require_space, reserve_bytes
from cvrunner.engine.embedding_tasks import Embeddings
from cvrunner.engine.fit_tasks import fit_task
from cvrunner.engine.fold_tasks import fold_task
from cvrunner.engine.machines import Machines
from cvrunner.engine.on_node import SharedItems, SharedPixels
from cvrunner.engine.refit_tasks import pending_refits, refit_task
from cvrunner.engine.search_tasks import Searching
from cvrunner.engine.speed_ups import SpeedUps
from cvrunner.models.fit import History
from cvrunner.plan.arms import Arm, PixelShape
from cvrunner.plan.plan import PlannedFit
from cvrunner.runs.folder import RunFolder


def make_room(backlog: Backlog, machines: Machines, speed_ups: SpeedUps, progress: Progress) -> dict[str, Any] | None:
    """Settles how the fits share the machines, and checks the disk. Returns their hardware; None without fits."""
    if not backlog.fits:
        return None
    plan, trained = backlog.plan, {fit.arm.name: fit.arm for fit in backlog.fits if fit.arm.is_fine_tuned}
    if all(fit.arm.has_bags for fit in backlog.fits):
        machines.ask_for(machines.small_request())
    if trained and (len(backlog.fits) > 1 or plan.searches) and may_share(plan, machines):
        footprint = largest_footprint(plan, list(trained.values()), speed_ups.arms_to_compile(backlog.fits), machines)
        admit(footprint, plan.config.pack_gpus, machines, progress)
    needed = plan_bytes(backlog.plan, backlog.fits, machines.slots())
    require_space(backlog.folder, needed, "The fits and their checkpoints need")
    return machines.hardware()


def work_off(
    backlog: Backlog,
    pixels: Callable[[PixelShape], SharedPixels],
    bags: Callable[[Arm], SharedItems],
    machines: Machines,
    speed_ups: SpeedUps,
    progress: Progress,
    on_epoch: Callable[[str, History], None],
) -> None:
    """`pixels` may have to decode the cohort, and `bags` to copy it, so each is called only if a task needs it."""
    refits = pending_refits(backlog)
    if not backlog.folds and not refits:
        return
    reserve = Reserve(backlog.folder.scratch.inputs, reserve_bytes(backlog.plan))
    pixels, compiled, tasks = cache(pixels), speed_ups.arms_to_compile(backlog.fits), []
    items: dict[str, Any] = {}
    for arm in backlog.plan.arms:
        fits = [fit for fit in backlog.fits if fit.arm.name == arm.name]
        if not fits and not any(arm.name in refit.probes for refit in refits):
            continue
        own_pixels, first = partial(pixels, arm.pixel_shape), []
        if arm.has_bags:
            (own_bags := cache(partial(bags, arm)))()  # now, and not while other tasks wait for the driver
            request = Request() if arm.is_frozen else machines.small_request()
            attempts = Attempts(backlog, own_bags, request, False, progress, on_epoch)
        elif arm.is_frozen:
            embeddings = Embeddings(arm, backlog.plan, backlog.folder)
            first = embeddings.tasks(own_pixels, machines.request())
            attempts = Attempts(backlog, embeddings.features, Request(), False, progress, on_epoch)
        else:
            own_pixels()
            attempts = Attempts(backlog, own_pixels, machines.request(), arm.name in compiled, progress, on_epoch)
        items[arm.name] = attempts.items
        tasks += first + _training_tasks(fits, attempts, reserve, frozenset(task.name for task in first))
    tasks += [fold_task(fold, backlog, reserve) for fold in backlog.folds]
    embedded = frozenset(task.name for task in tasks if task.status.kind == "embedding")
    tasks += [refit_task(refit, backlog, items, embedded, reserve) for refit in refits]
    tasks = list({task.name: task for task in tasks}.values())  # arms on one network share its embeddings

    progress.tasks |= {task.name: task.status for task in tasks}
    progress.started = time.time()  # start-up says nothing about the time left
    machines.run(tasks)
    if failed := [
        task.status for task in tasks if task.status.state == "failed" and not task.status.lets_others_follow
    ]:
        heading = f"The run is incomplete: {counted(len(failed), 'task')} failed. Finished fits are kept."
        raise RunError(bullets(heading, (f"{status.title}: {status.error}" for status in failed)))


def _training_tasks(fits: list[PlannedFit], attempts: Attempts, reserve: Reserve, after: frozenset[str]) -> list[Task]:
    """One arm's searches that have no winner yet, and its fits."""
    plan, folder = attempts.backlog.plan, attempts.backlog.folder
    searches = [key for key in dict.fromkeys(fit.search for fit in fits) if key and not folder.search(key)]
    tasks = [task for key in searches for task in Searching(plan.searches[key], attempts).tasks(after)]
    return tasks + [
        fit_task(fit, attempts, reserve, after.union(key for key in searches if key == fit.search)) for fit in fits
    ]


@contextmanager
def tidy_scratch(folder: RunFolder) -> Iterator[None]:
    """Removes the decoded images however the block ends, and explains a full disk."""
    folder.scratch.inputs.clear()
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        raise RunError(
            f"The disk of {folder.path} is full. Finished fits are kept: free some space and repeat the command."
        ) from None
    finally:
        folder.scratch.inputs.clear()
