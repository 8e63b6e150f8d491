"""cvrunner's decoding, scheduler and fits. Where Ray is not installed, the same fits one after another."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.training.job import GPU, SIZE, Fit, Job, Outcome
from cvrunner import work
from cvrunner.cluster.connection import connected, local_resources
from cvrunner.cluster.files import Node, SharedFile
from cvrunner.cluster.tasks import Task, fit_request
from cvrunner.cohort.pixels import decode_all
from cvrunner.progress import Progress, TaskProgress
from cvrunner.training.backbones import fetch, parse_source
from cvrunner.training.device import best_precision
from cvrunner.training.finetune import FineTuning
from cvrunner.training.recipe import FitResult
from cvrunner.training.store import shrink, write_store


def run(job: Job, compiled: bool) -> Outcome:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        with (folder / "images").open("wb") as file:
            index = write_store(file, decode_all(job.paths, 8, lambda picture: shrink(picture, SIZE, 0.8)))
        backbone, weights = fetch(parse_source(job.backbone), SIZE, job.pretrained, 0)
        (folder / "weights").write_bytes(weights)
        files = (SharedFile("images", folder / "images"), index), SharedFile("weights", folder / "weights")
        request, results = fit_request([local_resources()], len(job.fits), None, None), {}

        def task(name: int, fit: Fit, epochs: int) -> Task:
            recipe, scored = replace(job.recipe, epochs=epochs), np.concatenate([fit.validation.rows, fit.test.rows])
            tuning = FineTuning(backbone, recipe, best_precision(GPU), fit.seed, fit.train, fit.validation, True)
            tuning = replace(tuning, scored=scored, compile=compiled, images_on_gpu=compiled and GPU)

            def receive(event: object, _: dict) -> None:
                if isinstance(event, FitResult):
                    results[name] = event.history

            train = partial(work.train, tuning, *files, None, 0)
            return Task(str(name), TaskProgress("", "fit"), request, lambda: train, receive)

        progress = Progress()
        if find_spec("ray"):
            stack.enter_context(connected(None))
            from cvrunner.cluster.scheduler import Limits, scheduling

            perform = stack.enter_context(scheduling(folder, Limits(False, None, 0, 600), progress, lambda: None)).run
            slots = min(request.slots([local_resources()]), len(job.fits))
        else:
            perform, slots = perform_here, 1

        def complete(tasks: list[Task]) -> None:
            perform(tasks)
            if failed := progress.having("failed"):
                raise RuntimeError(f"A fit failed: {failed[0].error}")

        complete([task(n, job.warm_up, 1) for n in range(slots)])
        results.clear()
        started = time.time()
        complete([task(n, fit, job.recipe.epochs) for n, fit in enumerate(job.fits)])
        ended, histories = time.time(), [results[n] for n in range(len(job.fits))]
    images = job.recipe.epochs * sum(len(fit.train.rows) for fit in job.fits)
    stepping = sum(epoch["train_seconds"] for history in histories for epoch in history)
    return Outcome(started, ended, slots * images / stepping, histories)


def perform_here(tasks: list[Task]) -> None:
    for task in tasks:
        for event in task.work()(Node(GPU, Path(), None)):
            task.receive(event, {})
