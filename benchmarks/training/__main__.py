"""Runs the same fits four ways, on the GPU if there is one: python -m benchmarks.training --data PATH"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from benchmarks.training.job import GPU, Job, contend, make_job

BACKBONES = ["resnet18.a1_in1k", "resnet50.a1_in1k", "swin_small_patch4_window7_224.ms_in1k"]
CONTENDERS = {"plain": "plain", "tuned peer": "peer", "ceiling": "ceiling", "cvrunner": "ours"}


def compare(job: Job, contenders: list[str], also_compiled: bool) -> None:
    images = job.training_images
    print(f"\n{job.backbone}: {len(job.fits)} fits of {job.recipe.epochs} epochs, {images:,} training images in all")
    print("| contender | start-up, s | fits, s | images/s | images/s in steps |\n|---|---|---|---|---|")
    seconds, stepping = {}, {}
    for name in contenders:
        for compiled in (False, True) if also_compiled and name != "plain" else (False,):
            began = time.time()
            # A process each, so that none inherits another's warm caches.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                measured = pool.submit(contend, CONTENDERS[name], job, compiled).result()
            took = measured.ended - measured.started
            cells = measured.started - began, took, images / took, measured.step_rate
            print(
                f"| {name}{', compiled' if compiled else ''} | {' | '.join(f'{cell:.1f}' for cell in cells)} |",
                flush=True,
            )
            # The others count at their best; cvrunner at its defaults.
            if name != "cvrunner" or not compiled:
                seconds[name] = min(took, seconds.get(name, took))
                stepping[name] = max(measured.step_rate, stepping.get(name, 0))
    for name in contenders if "cvrunner" in contenders else []:
        if name != "cvrunner":
            ratios = seconds[name] / seconds["cvrunner"], stepping["cvrunner"] / stepping[name]
            print("cvrunner against {}: {:.2f} × in whole fits, {:.2f} × in steps".format(name, *ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="BreakHis, or a part of it")
    parser.add_argument("--backbone", nargs="+", default=BACKBONES)
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--fits", type=int, default=2 if GPU else min(joblib.cpu_count(), 4))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, default=None if GPU else 128, help="training images a fit")
    parser.add_argument("--compile", action="store_true", help="also run each contender but plain compiled")
    flags = parser.parse_args()
    for backbone in flags.backbone:
        # Speed does not depend on the weights, so nothing is downloaded.
        job = make_job(flags.data, backbone, False, flags.fits, flags.epochs, flags.images)
        compare(job, flags.contenders, flags.compile)
