"""Times a few real training steps on noise, with random weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from PIL import Image

from cvrunner.models.backbone import Backbone
from cvrunner.models.device import accelerated
from cvrunner.models.fit import Examples, FitJob
from cvrunner.models.recipe import Recipe
from cvrunner.models.trainer import Trainer
from cvrunner.sources.pixel_cache import PixelCache, shrink, write_pixels

LEAST_SECONDS = 1
# A CPU's time grows in step with the batch, so a small one spares minutes of waiting.
CPU_BATCH = 8


@dataclass(frozen=True)
class Timing:
    train: float  # seconds an image
    evaluate: float
    memory: float  # bytes of the worker process
    card_memory: float  # bytes, and then the size of the card; 0 on a CPU
    card_size: float


def time_steps(backbone: Backbone, recipe: Recipe, precision: str, trains: bool, gpu: bool) -> Timing:
    rows = np.arange(recipe.batch_size if gpu else min(recipe.batch_size, CPU_BATCH))
    job = FitJob(backbone, recipe, precision, 0, Examples.of(rows, rows, rows % 2), None, False)
    noise = shrink(Image.effect_noise((700, 460), 60).convert("RGB"), backbone.image_size, recipe.min_crop_area)
    with TemporaryDirectory() as folder, accelerated(gpu, precision) as accelerator:
        with Path(folder, "images").open("wb") as file:
            index = write_pixels(file, [noise] * len(rows))
        if gpu:
            torch.cuda.reset_peak_memory_stats()
        trainer = Trainer(job, PixelCache(Path(folder, "images"), index), None, accelerator)
        evaluate = _seconds(lambda: trainer.feed.predict(trainer.network, rows)) / len(rows)
        train = saved = 0.0
        if trains:
            saved = _saved_for_backward(trainer) * recipe.batch_size / len(rows)
            train = _seconds(lambda: trainer.steps(1).item()) / len(rows)
        card = (torch.cuda.max_memory_reserved(), torch.cuda.mem_get_info()[1]) if gpu else (0, 0)
        untimed = 0 if gpu else saved * (1 - len(rows) / recipe.batch_size)
        return Timing(train, evaluate, psutil.Process().memory_info().rss + untimed, *card)


def _seconds(call: Callable[[], object]) -> float:
    call()  # the first call picks kernels and touches new memory
    started, calls = time.monotonic(), 0
    while not calls or time.monotonic() - started < LEAST_SECONDS:
        call()
        calls += 1
    return (time.monotonic() - started) / calls


def _saved_for_backward(trainer: Trainer) -> int:
    """The bytes of activations in a step: the part of memory that grows with the batch."""
    sizes: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trainer.steps(1)
    return sum(sizes.values())
