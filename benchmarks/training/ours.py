"""Runs the fits by cvrunner's own decoding and executor. Where Ray is not installed, the executor is the inline one."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.training.job import GPU, SIZE, Fit, Job, Measured
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.cluster.node import SharedFile
from cvrunner.cluster.tasks import Task
from cvrunner.config.loading import load_config
from cvrunner.core.progress import Progress, TaskState
from cvrunner.engine.resources.machines import Machines, open_executor
from cvrunner.engine.worker import FitWork
from cvrunner.inputs.images.dataset import ImageDataset
from cvrunner.models.dataset import SharedDataset
from cvrunner.models.device import best_precision
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob, FitResult
from cvrunner.sources.decoding import decode_all
from cvrunner.sources.pixel_cache import resize_image, write_pixels
from cvrunner.sources.scaling import IntensityScale

SPEED_UPS = ("compile", "images_on_gpu", "cudnn_benchmark")


def run(job: Job, compiled: bool) -> Measured:
    speed_ups = SPEED_UPS if GPU else ["compile"]
    return measure(job, speed_ups if compiled else (), "ray" if find_spec("ray") else "inline")


def measure(
    job: Job, speed_ups: Collection[str], executor: str, warmed: Callable[[], object] = lambda: None
) -> Measured:
    """Runs the job's fits, and calls `warmed` between the start-up and the timed ones."""
    config, progress, histories = load_config(executor=executor), Progress(), {}
    with (
        TemporaryDirectory() as temporary,
        Machines(
            config, len(job.fits), open_executor(config, Path(temporary), progress, lambda: None), progress
        ) as machines,
    ):
        data = _write_inputs(job, Path(temporary))
        template = FitJob(job.recipe, None, best_precision(GPU), 0, job.warm_up.train, keep_weights=True)
        template = replace(template, **dict.fromkeys(speed_ups, True))

        def task(number: int, fit: Fit, epochs: int) -> Task:
            own = replace(
                template,
                recipe=replace(job.recipe, epochs=epochs),
                seed=fit.seed,
                train=fit.train,
                validation=fit.validation,
                scored=np.concatenate([fit.validation.rows, fit.test.rows]),
            )

            def receive(event: object, _: dict) -> None:
                if isinstance(event, FitResult):
                    histories[number] = event.history

            work = FitWork(FineTune(), own, data)
            return Task(str(number), TaskState("", "fit"), machines.request(), lambda: work, receive)

        def complete(tasks: list[Task]) -> None:
            machines.run(tasks)
            if errors := [task.status.error for task in tasks if task.status.error]:
                raise RuntimeError(f"A fit failed: {errors[0]}")

        slots = min(machines.slots(), len(job.fits))
        complete([task(number, job.warm_up, 1) for number in range(slots)])
        warmed()
        started = time.time()
        complete([task(number, fit, job.recipe.epochs) for number, fit in enumerate(job.fits)])
        ended = time.time()
    stepping = sum(epoch["train_seconds"] for history in histories.values() for epoch in history)
    return Measured(started, ended, slots * job.training_images / stepping, [histories[n] for n in sorted(histories)])


def _write_inputs(job: Job, folder: Path) -> SharedDataset:
    with (folder / "images").open("wb") as file:
        index = write_pixels(
            file, decode_all(job.paths, IntensityScale(8), lambda picture: resize_image(picture, SIZE, 0.8))
        )
    backbone, weights = fetch(choose_backbone(job.backbone), SIZE, job.pretrained, 0)
    (folder / "weights").write_bytes(weights)
    files = tuple(SharedFile(name, folder / name) for name in ("images", "weights"))
    return SharedDataset(partial(ImageDataset.open, index, backbone), files)
