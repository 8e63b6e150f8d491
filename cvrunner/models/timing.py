"""Times a few real training steps on noise, with random weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cvrunner.models.device import accelerated
from cvrunner.models.fit import FitJob
from cvrunner.models.noise import noise_trainer

LEAST_SECONDS = 1
# A CPU's time grows in step with the batch, so a small one spares minutes of waiting.
CPU_BATCH = 8


@dataclass(frozen=True)
class Timing:
    train: float  # seconds an image
    evaluate: float
    on_card: bool


def time_steps(job: FitJob, trains: bool, gpu: bool) -> Timing:
    images = job.recipe.batch_size if gpu else min(job.recipe.batch_size, CPU_BATCH)
    with accelerated(gpu, job.precision) as accelerator:
        trainer = noise_trainer(job, images, accelerator)
        evaluate = _seconds(lambda: trainer.feed.predict(trainer.network, trainer.job.train.rows))
        train = _seconds(lambda: trainer.steps(1).item()) if trains else 0
    return Timing(train / images, evaluate / images, gpu)


def _seconds(call: Callable[[], object]) -> float:
    call()  # the first call picks kernels and touches new memory
    started, calls = time.monotonic(), 0
    while not calls or time.monotonic() - started < LEAST_SECONDS:
        call()
        calls += 1
    return (time.monotonic() - started) / calls
