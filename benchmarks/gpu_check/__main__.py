"""Checks and times the GPU code, with neither Ray, a network nor pretrained weights: make gpu-check

It expects the packages of tests/pytorch_image.py, and those of wheels.txt. On a GPU each step has a time limit, and a
study fails if it allocates nothing there. Packing needs Ray, so four plain processes share the GPU in its place.
Without a GPU the same steps run at a tiny size, and the file says so.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.gpu_check import PRETEND
from benchmarks.gpu_check.cohorts import write_images
from benchmarks.gpu_check.sizes import GPU, SIZES
from benchmarks.gpu_check.steps import Steps
from benchmarks.gpu_check.studies import FURTHER_STUDIES, HEADER, TIMED_STUDIES
from cvrunner.core.store import Store
from cvrunner.core.versions import installed_versions

FIGURES = "gpu-check.md"
# A rehearsal may share a slow CPU, and no GPU is waiting for it.
SECONDS_IN_ALL, SECONDS_A_STEP = (560, 200) if GPU and not PRETEND else (1800, 600)
TESTS = ["tests/models/test_gpu.py"]
# One of these counts compilations, and the pretend GPU compiles nothing.
TESTS += ["-p", "tests.pretend_gpu"] if PRETEND else ["tests/models/test_speed_ups.py"]
# The quick ones come first, because compiling may use up the time.
SPEED_UPS = [], ["images_on_gpu"], ["cudnn_benchmark"], ["pack_gpus"], ["compile"], ["compile", "images_on_gpu"]


def describe_device() -> str:
    if PRETEND:
        return (
            "**The GPU is a pretend one.** The steps ran at a tiny size, and say nothing of speed, memory or compiling."
        )
    if not GPU:
        return "**There is no CUDA GPU.** The steps ran at a tiny size on the CPU, and say nothing of any GPU."
    return f"GPU: {torch.cuda.get_device_name()}."


def lines_of_figures(steps: Steps, work: Path) -> Iterator[str]:
    versions = installed_versions(("torch", "timm", "accelerate"))
    yield from ("# GPU check", "", describe_device(), "")
    yield f"{os.cpu_count()} cores; {', '.join(f'{name} {version}' for name, version in versions.items())}."

    yield from ("", "## Tests", "")
    yield from steps.run("The tests", "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", *TESTS)[-1:]

    cohorts = f"Each cohort has {SIZES.patients} synthetic patients, in 3 folds."
    yield from ("", "## Inline studies", "", f"{cohorts} The backbone is {SIZES.backbone}, from random weights.", "")
    yield from HEADER
    for name in TIMED_STUDIES:
        yield from steps.run(f"The study {name}", "-m", "benchmarks.gpu_check.studies", work, name)

    images = write_images(work)["data"]
    fits = f"{SIZES.backbone} at 224 pixels and batch 32, on {SIZES.training_images:,} images an epoch"
    yield from ("", "## Training", "", f"{fits}. Rates are training images a second.", "")
    yield from ("| speed-up | fits at once | start-up, s | whole fits | steps | last loss |", "|---" * 6 + "|")
    for names in SPEED_UPS:
        title = f"Training with {' and '.join(names) or 'no speed-up'}"
        yield from steps.run(title, "-m", "benchmarks.gpu_check.speed", images, *names)

    yield from ("", "## Further studies", "", *HEADER)
    yield from steps.run("The further studies", "-m", "benchmarks.gpu_check.studies", work, *FURTHER_STUDIES)

    if steps.failures:
        yield from ("", "## Failures", "", "\n\n".join(steps.failures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check"), help=f"the folder for {FIGURES}")
    store, started, written = Store(parser.parse_args().out), time.monotonic(), ""
    steps = Steps(started + SECONDS_IN_ALL, SECONDS_A_STEP)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with TemporaryDirectory() as work:
        for line in lines_of_figures(steps, Path(work)):
            print(line, flush=True)
            written += f"{line}\n"
            store.write(FIGURES, written.encode())  # a machine that is taken away loses no finished step
    print(f"\nWrote {store.path(FIGURES)} in {time.monotonic() - started:.0f} s.")
    sys.exit(1 if steps.failures else 0)


if __name__ == "__main__":
    main()
