"""Measures the real scheduler's slot use on logical GPUs, and a fit's fixed cost: python -m benchmarks.scheduling"""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cvrunner.cluster.node import SharedFile
from cvrunner.cluster.ray_connection import LOOPBACK_ONLY, NO_USAGE_STATS, patch_environment, ray_session
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.progress import Progress, TaskState
from cvrunner.engine.resources.estimate import makespan
from cvrunner.engine.worker import FitWork
from cvrunner.inputs.images.dataset import ImageDataset
from cvrunner.models.dataset import SharedDataset
from cvrunner.models.device import best_precision
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitResult
from cvrunner.runs.folder import RunFolder
from tests.models.fits import small_fit

# The scheduler knows these costs of Swin-Small and ResNet-50, but not the epoch at which a fit will stop.
EPOCH_COSTS, EPOCHS, SECONDS_A_PLAN = (2.1, 1.0), (8, 20), 60
ENDS = {}


def sleep_epochs(epochs, seconds, node):
    for epoch in range(epochs):
        time.sleep(seconds)
        yield epoch


def wait_for_all(place, count, node):
    (place / str(os.getpid())).mkdir(parents=True)
    while len(list(place.iterdir())) < count:
        time.sleep(0.5)
    yield count


def record(name):
    return lambda _, place: ENDS.update({name: place["ended"]})


def in_turn(lengths, slots):
    """Returns when the last fit ends, if each takes the first free slot."""
    ends = np.zeros(slots)
    for length in lengths:
        ends[ends.argmin()] += length
    return ends.max()


def stand_in(name, request, cost, epochs, seconds, after=()):
    status = TaskState(name, "fit" if request.gpus else "fold", cost)
    asleep = partial(sleep_epochs, epochs, seconds)
    return Task(name, status, request, lambda: asleep, record(name), frozenset(after))


def slot_use(gpus, folder):
    with patch_environment(NO_USAGE_STATS | LOOPBACK_ONLY):
        import ray

        ray.init("local", num_cpus=gpus + 1, num_gpus=gpus, include_dashboard=False, logging_level="ERROR")
    from cvrunner.cluster.ray_executor import ExecutorOptions, ray_executor

    costs, epochs = np.repeat(EPOCH_COSTS, 60), np.random.default_rng(0).integers(*EPOCHS, 120, endpoint=True)
    seconds = costs * SECONDS_A_PLAN * gpus / (costs @ epochs)

    def warming(n):
        wait = partial(wait_for_all, folder / f"meeting of {gpus}", gpus + 1)
        return Task(f"warm {n}", TaskState("", "fit"), Request(1, int(n < gpus)), lambda: wait, record(f"warm {n}"))

    # Workers import torch once, all on this machine's few cores; a cluster's nodes do that side by side.
    warm = [warming(n) for n in range(gpus + 1)]
    ready = [task.name for task in warm]
    fits = [stand_in(f"fit {n}", Request(1, 1), costs[n], epochs[n], seconds[n], ready) for n in range(120)]
    members = [[fit.name for fit in fits[4 * n :][:4] + fits[60 + 4 * n :][:4]] for n in range(15)]
    folds = [stand_in(f"fold {n}", Request(), 0.1, 1, 0.05, after) for n, after in enumerate(members)]
    with ray_executor(folder, ExecutorOptions(False, None, 0, 600), Progress(), lambda: None) as executor:
        executor.run(warm + fits + folds)
    ray.shutdown()
    took = max(ENDS[fit.name] for fit in fits) - max(ENDS[name] for name in ready)
    foresight = makespan(list(seconds * epochs), gpus)
    print(
        f"{gpus} GPUs: slot use {SECONDS_A_PLAN / took:.1%}; {SECONDS_A_PLAN / in_turn(seconds * epochs, gpus):.1%} "
        f"with instant hand-overs; {SECONDS_A_PLAN / foresight:.1%} if each fit's length were known too",
        flush=True,
    )


def fixed_cost(architecture, folder):
    """Times a fit from its submission to its weights on disk, apart from its epoch and its last predictions."""
    from cvrunner.cluster.ray_executor import ExecutorOptions, ray_executor

    fit, data = small_fit(folder, architecture, 224, 8, best_precision(False), epochs=1)
    fit = replace(fit, scored=fit.validation.rows)
    (folder / "weights").write_bytes(data.spec.weights)
    files = SharedFile("", folder / "images"), SharedFile("", folder / "weights")
    shared, results = SharedDataset(partial(ImageDataset.open, data.pixels.index, data.backbone), files), []

    def receive(event, _):
        if isinstance(event, FitResult):
            RunFolder(folder).save_fit("0" * 20, event, np.arange(8), fit.target)
            results.append(event.history[0]["seconds"])

    costs, work = [], FitWork(FineTune(), fit, shared)
    with ray_executor(folder, ExecutorOptions(False, None, 0, 600), Progress(), lambda: None) as executor:
        for _ in range(4):
            started = time.monotonic()
            executor.run([Task("fit", status := TaskState("", "fit"), Request(), lambda: work, receive)])
            assert not status.error, status.error
            costs.append(time.monotonic() - started - results[-1])
    print(f"{architecture}: {np.median(costs[1:]):.2f} s of fixed cost a fit on a warm worker", flush=True)


with TemporaryDirectory() as temporary:
    for count in (8, 32):
        slot_use(count, Path(temporary))
    with ray_session(None):
        for name in ("resnet18", "resnet50", "swin_small_patch4_window7_224"):
            fixed_cost(name, Path(temporary))
