"""Defines the fits that every contender runs."""

import multiprocessing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from cvrunner.cohort.reader import read_cohort
from cvrunner.models.fit import LabelledRows, Recipe
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import ROLES, fold_roles

SIZE, BATCH = 224, 32
GPU = torch.cuda.is_available()


@dataclass(frozen=True)
class Fit:
    seed: int
    train: LabelledRows
    validation: LabelledRows
    test: LabelledRows


@dataclass(frozen=True)
class Job:
    backbone: str
    pretrained: bool
    recipe: Recipe
    paths: list[Path]
    fits: list[Fit]
    warm_up: Fit  # one batch; start-up ends when a contender has run it

    @property
    def training_images(self) -> int:
        return self.recipe.epochs * sum(len(fit.train.rows) for fit in self.fits)


@dataclass(frozen=True)
class Measured:
    started: float  # time.time() when start-up ended
    ended: float
    step_rate: float  # training images a second of the whole machine, while it takes steps
    histories: list[list[dict[str, float]]]


def make_job(
    data: Path, backbone: str, pretrained: bool, fits: int, epochs: int, most_images: int | None, rate: float = 1e-4
) -> Job:
    """Returns the first fits of a 5-fold split, cut to `most_images` in training and a third as many elsewhere."""
    cohort = read_cohort(data)
    patient = pd.Index(cohort.units["patient"]).get_indexer(cohort.images["patient"])
    labels, random = cohort.images["label"].to_numpy(), np.random.default_rng(0)
    folds = fold_roles(CrossValidation(5, 3, 4, 42).split(cohort.units, cohort.target))
    members = np.concatenate(list(folds.values()))

    def fit(seed: int, most: int | None) -> Fit:
        parts = [random.permutation(np.flatnonzero(members[seed][patient] == role)) for role in ROLES]
        cut = [rows[: most and most // share] for rows, share in zip(parts, (1, 3, 3), strict=True)]
        return Fit(seed, *(LabelledRows.of(rows, patient, labels) for rows in cut))

    # This is the study's recipe, except that no fit stops early, so that every contender does the same work.
    recipe = Recipe(epochs, BATCH, rate, 1e-4, "plateau", 2, epochs + 1, 0.8, 0.5, 15, 0.1)
    paths = [cohort.root / name for name in cohort.images["image"]]
    return Job(backbone, pretrained, recipe, paths, [fit(seed, most_images) for seed in range(fits)], fit(0, BATCH))


def contend(module: str, job: Job, compiled: bool) -> Measured:
    multiprocessing.set_start_method("fork", force=True)  # for loader workers, as in a script
    return import_module(f"benchmarks.training.{module}").run(job, compiled)
