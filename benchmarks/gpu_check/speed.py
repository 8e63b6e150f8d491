"""Prints one row of the training benchmark: python -m benchmarks.gpu_check.speed DATA [SPEED_UP ...]"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from benchmarks.gpu_check.sizes import SIZES
from benchmarks.training.job import make_job
from benchmarks.training.ours import measure
from cvrunner.models.fit import LabelledRows

FITS, EPOCHS = 2, 2


def repeated(examples: LabelledRows, count: int) -> LabelledRows:
    return LabelledRows(*(np.resize(column, count) for column in astuple(examples)))


def main(data: Path, speed_ups: list[str]) -> None:
    began, job = time.time(), make_job(data, SIZES.backbone, False, FITS, EPOCHS, None)
    # CUDA graphs are recorded only after a few steps, which belong to the start-up.
    warm_up = replace(job.warm_up, train=repeated(job.warm_up.train, min(SIZES.training_images, 256)))
    fits = [replace(fit, train=repeated(fit.train, SIZES.training_images)) for fit in job.fits]
    job = replace(job, warm_up=warm_up, fits=fits)

    # Only Ray packs a GPU. Processes of our own share it just as its workers would.
    sharing, spawn = SIZES.fits_per_gpu if "pack_gpus" in speed_ups else 1, multiprocessing.get_context("spawn")
    of_a_fit = [name for name in speed_ups if name != "pack_gpus"]
    with spawn.Manager() as manager, ProcessPoolExecutor(sharing, spawn) as pool:
        everyone_ready = manager.Barrier(sharing)
        futures = [pool.submit(measure, job, of_a_fit, "inline", everyone_ready.wait) for _ in range(sharing)]
        measured = [future.result() for future in futures]

    started, ended = min(each.started for each in measured), max(each.ended for each in measured)
    rates = sharing * job.training_images / (ended - started), sum(each.step_rate for each in measured)
    loss = measured[0].histories[0][-1]["train_loss"]
    title = " and ".join(f"`{name}`" for name in speed_ups) or "none"
    print(f"| {title} | {sharing} | {started - began:.0f} | {rates[0]:.0f} | {rates[1]:.0f} | {loss:.3f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
