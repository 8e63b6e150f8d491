"""Measures the memory and speed of `mil` on synthetic bags: python -m benchmarks.bags [BAGS] [FOLDER]

1,000 bags need 21 GB in FOLDER, which is left as it was. Times are of one CPU thread, and the loops take turns.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from cvrunner.inputs.bags.dataset import BagDataset
from cvrunner.inputs.bags.store import BagStore, write_bags
from cvrunner.inputs.workspace import seed_by_size
from cvrunner.models.dataset import InputSpec
from cvrunner.models.device import accelerated
from cvrunner.models.fit import FitJob, LabelledRows, Recipe
from cvrunner.models.mil import Mil, MilSettings
from cvrunner.models.training import Trainer
from cvrunner.sources.bag_manifest import BagManifest

INSTANCES, WIDTH = 5000, 1024
RECIPE = Recipe(20, 8, 2e-3, 1e-4, "cosine", 2, 5, 1, 0, 0, 0)
ROUNDS, BAGS_PER_ROUND = 5, 200


def write_cohort(folder: Path, count: int) -> list[Path]:
    """Writes the bags as STAMP does, uncompressed and in one piece, which is the plain loop's best case."""
    random = np.random.default_rng(0)
    pool = random.standard_normal((10 * INSTANCES, WIDTH), np.float32).astype(np.float16)
    paths = [folder / f"{row}.h5" for row in range(count)]
    for row, path in enumerate(paths):
        bag = pool[random.integers(len(pool), size=INSTANCES)]
        bag[: INSTANCES // 50, :64] += row % 2
        with h5py.File(path, "w") as file:
            file["feats"] = bag
    return paths


def peak_memory(folder: Path, count: int) -> float:
    """Returns the peak gigabytes of a whole command, from the files to the report."""
    rows = np.arange(count)
    pd.DataFrame({"image": rows, "patient": rows, "label": rows % 2}).to_csv(folder / "slides.csv", index=False)
    flags = {"data": folder / "slides.csv", "features": folder / "bags", "out": folder / f"run-{count}", "epochs": 2}
    flags |= {"executor": "inline", "cpus-per-fit": 1}
    command = [sys.executable, "-m", "cvrunner", "fixed-split", *(f"--{key}={value}" for key, value in flags.items())]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9  # the largest child so far, on Linux


def plain_epoch(paths: list[Path], cap: int) -> None:
    """Trains the same network, with one file and one step of Adam for each bag."""
    network = Mil().build(InputSpec(WIDTH), 1, MilSettings())
    adam = torch.optim.Adam(network.parameters(), RECIPE.learning_rate, fused=True)
    for row in torch.randperm(len(paths)).tolist():
        with h5py.File(paths[row]) as file:
            bag = torch.from_numpy(file["feats"][:])
        sample = bag[torch.randperm(len(bag))[:cap]] if cap < len(bag) else bag
        logits = network(sample, torch.ones((1, len(sample)), dtype=torch.bool))[0]
        binary_cross_entropy_with_logits(logits, torch.tensor([row % 2.0])).backward()
        adam.step()
        adam.zero_grad()


def milliseconds_per_bag(folder: Path, paths: list[Path]) -> pd.DataFrame:
    started, rows = time.process_time(), np.arange(len(paths))
    with (folder / "store").open("wb") as file:
        store = BagStore(folder / "store", write_bags(file, BagManifest.of(paths), seed_by_size))
    print(f"Checking and storing, once a command: {1e3 * (time.process_time() - started) / len(paths):.0f} ms a bag")
    job = FitJob(RECIPE, MilSettings(), "fp32", 0, LabelledRows.of(rows, rows, rows % 2))
    with accelerated(False, "fp32") as accelerator:
        loops = {
            "cvrunner": Trainer(Mil(), BagDataset(store), job, accelerator).run_epoch,
            "plain, the same cap": lambda: plain_epoch(paths, RECIPE.max_bag_size),
            "plain, whole bags": lambda: plain_epoch(paths, INSTANCES),
        }
        times: dict[str, list[float]] = {name: [] for name in loops}
        for _ in range(ROUNDS):
            for name, loop in loops.items():
                started = time.process_time()
                loop()
                times[name].append(1e3 * (time.process_time() - started) / len(paths))
    return pd.DataFrame(times).agg(["median", "min", "max"]).T


def main(count: int, where: str | None) -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory(dir=where) as temporary:
        (bags := Path(temporary, "bags")).mkdir()
        paths = write_cohort(bags, count)
        for size in (count // 10, count):
            print(f"{size:,} bags: at most {peak_memory(bags.parent, size):.2f} GB of memory", flush=True)
        times = milliseconds_per_bag(bags.parent, paths[:BAGS_PER_ROUND])
    print("Milliseconds a bag, in an epoch:")
    print(times.assign(ratio=times["median"] / times["median"].iloc[0]).round(2))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2] if sys.argv[2:] else None)
