"""Runs whole inline studies, as rows of a table: python -m benchmarks.gpu_check.studies WORK [STUDY ...]

To cover a new feature, add an entry to `FURTHER_STUDIES`. Each entry is cross-validated, and its run then predicts.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cvrunner
from benchmarks.gpu_check.cohorts import write_bags, write_images
from benchmarks.gpu_check.sizes import GPU, SIZES
from cvrunner.core.gpus import gpu_fault
from tests.users_models import Deep, Small


@dataclass(frozen=True)
class Study:
    write_cohort: Callable[[Path], dict[str, Any]]
    settings: dict[str, Any]
    cached: bool = False  # It then runs twice with one `cache`, and both runs must give the same probabilities.
    exported: bool = False  # Its final model is then trained, and predicts in place of the run.


SHARED = {"executor": "inline", "folds": 3, "repeats": 1, "inner_folds": 2, "figures": False}
BACKBONE = {"backbones": [SIZES.backbone], "pretrained": False, "image_size": SIZES.image_size}
FINE_TUNING = BACKBONE | {"epochs": SIZES.study_epochs, "learning_rate": 1e-3}

TIMED_STUDIES = {
    "fine-tuning": Study(write_images, FINE_TUNING | {"framing": "crop", "figures": True}),
    "whole images": Study(write_images, FINE_TUNING | {"framing": "whole", "vertical_flip": 0, "refits": False}),
    "probe": Study(write_images, BACKBONE | {"frozen": True}, cached=True),
    "mil": Study(write_bags, {"epochs": SIZES.study_epochs}),
}
# These share one step, after all that is timed.
FURTHER_STUDIES = {
    **{
        name: Study(write_bags, {"epochs": 2, "learner": name})
        for name in ("mean_pool", "max_pool", "clam", "transmil")
    },
    "last blocks": Study(write_images, FINE_TUNING | {"last_blocks": 2, "optimiser": "adamw", "stain_jitter": 0.05}),
    "joint": Study(
        write_bags, {"epochs": 2, "joint": True, "targets": ["label", {"outcome": "survival", "horizon": 2.5}]}
    ),
    "export": Study(write_images, FINE_TUNING, exported=True),
    "a user's bags": Study(write_bags, {"epochs": 2, "learner": Deep}),
    "a user's images": Study(write_images, {"epochs": 2, "learner": Small, "image_size": SIZES.image_size}),
    "mil, survival": Study(write_bags, {"epochs": SIZES.study_epochs, "outcome": "survival", "horizon": 2.5}),
    "mil, continuous": Study(
        write_bags, {"epochs": SIZES.study_epochs, "outcome": "continuous", "label_column": "time"}
    ),
}
STUDIES = TIMED_STUDIES | FURTHER_STUDIES
HEADER = "| study | step | seconds | precision of any backbone | patient AUROC, or R² |", "|---" * 5 + "|"


@contextmanager
def using_the_gpu(step: str) -> Iterator[None]:
    """Fails if there is a GPU and the block allocates nothing on it, since a fall back to the CPU would pass too."""
    if not GPU:
        yield
        return
    gpu_fault()  # Its one kernel runs now, so that it cannot pass for the block's work.
    # Not the peak, which need not rise when an earlier study's tensors are collected meanwhile.
    total = "allocated_bytes.all.allocated"
    before = torch.cuda.memory_stats().get(total, 0)
    yield
    assert torch.cuda.memory_stats().get(total, 0) > before, f"{step} did not use the GPU."


def check(name: str, study: Study, folder: Path) -> None:
    """Runs one study and predicts from it, and prints a row for each step."""
    cohort = study.write_cohort(folder)
    settings = SHARED | cohort | study.settings | ({"cache": folder / "cache"} if study.cached else {})
    with using_the_gpu("cv"):
        run = cross_validate(name, "`cv`", folder / "run", settings)
    if study.cached:
        again = cross_validate(name, "`cv`, `cache` filled", folder / "again", settings)
        assert run.patients.equals(again.patients), "Cached features gave other probabilities."

    model = run
    if study.exported:
        with using_the_gpu("export"):
            model = cvrunner.export(run, folder / "model.cvrunner", quiet=True)

    started = time.monotonic()
    with using_the_gpu("predict"):
        predicted = cvrunner.predict(model, cohort["data"], models=[Deep, Small], allow_seen=True, quiet=True).patients
    assert set(predicted["patient"]) == set(run.patients["patient"]), "predict left out some patients."
    assert np.isfinite(predicted.filter(["probability", "risk", "predicted"]).iloc[:, 0]).all(), "predict left gaps."
    print(f"| {name} | `predict` | {time.monotonic() - started:.1f} | | |", flush=True)


def cross_validate(name: str, step: str, out: Path, settings: dict[str, Any]) -> Any:
    started = time.monotonic()
    run = cvrunner.cross_validate(out=out, quiet=True, **settings)
    run = run[run.targets[0]] if "targets" in settings else run
    auroc = run.metrics.query("method == 'mean' and metric in ('auroc', 'r2')")["estimate"].item()
    precision = json.loads((run.path / "run.json").read_text())["precision"]
    print(f"| {name} | {step} | {time.monotonic() - started:.1f} | {precision} | {auroc:.2f} |", flush=True)
    return run


def main(work: Path, names: list[str]) -> None:
    for name in names or STUDIES:
        check(name, STUDIES[name], work / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
