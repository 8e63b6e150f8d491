"""Times a few real training steps on noise, with random weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cvrunner.models.bag_trainer import BagTrainer
from cvrunner.models.device import accelerated
from cvrunner.models.dummy_training import noise_trainer
from cvrunner.models.fit import Examples, FitJob
from cvrunner.sources.bags.bag_store import BagIndex, BagStore

LEAST_SECONDS = 1
# A CPU's time grows in step with the batch, so a small one spares minutes of waiting.
CPU_BATCH = 8
MOST_TIMED = 1024  # instances of a bag


@dataclass(frozen=True)
class Timing:
    train: float  # seconds an image or a bag
    evaluate: float
    on_card: bool


def time_steps(job: FitJob, trains: bool, gpu: bool) -> Timing:
    images = job.recipe.batch_size if gpu else min(job.recipe.batch_size, CPU_BATCH)
    with accelerated(gpu, job.precision) as accelerator:
        trainer = noise_trainer(job, images, accelerator)
        evaluate = _seconds(lambda: trainer.feed.predict(trainer.network, trainer.job.train.rows))
        train = _seconds(lambda: trainer.steps(1).item()) if trains else 0
    return Timing(train / images, evaluate / images, gpu)


def time_bags(job: FitJob, instances: float, gpu: bool) -> Timing:
    """Of a bag of that many instances, which is in memory already."""
    sample, rows = min(round(instances), job.recipe.max_bag_size), np.arange(CPU_BATCH)
    index = BagIndex(np.full(len(rows), size := min(sample, MOST_TIMED)), job.backbone.arguments["width"], "float16")
    noise = np.random.default_rng(0).random((len(rows) * size, index.width), np.float32).astype(index.dtype)
    with accelerated(gpu, job.precision) as accelerator:
        job = replace(job, train=Examples.of(rows, rows, rows % 2))
        trainer = BagTrainer(job, BagStore(noise.tobytes(), index), accelerator)
        evaluate, train = _seconds(lambda: trainer.predict(rows)), _seconds(lambda: trainer.steps(1).item())
    return Timing(train * sample / len(noise), evaluate * instances / len(noise), gpu)


def _seconds(call: Callable[[], object]) -> float:
    call()  # the first call picks kernels and touches new memory
    started, calls = time.monotonic(), 0
    while not calls or time.monotonic() - started < LEAST_SECONDS:
        call()
        calls += 1
    return (time.monotonic() - started) / calls
