"""The work that runs on a node. Each piece is called with the node, and yields what it sends back to the driver.

A new worker imports this file, and timm takes seconds, so only the work that needs it imports it.
"""

import os
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_result import FoldResult, run_fold
from cvrunner.aggregation.permutations import PermutationJob, permuted_scores
from cvrunner.aggregation.refits import RefitJob, replicates_table
from cvrunner.cluster.node import Node
from cvrunner.core.errors import TaskError
from cvrunner.models.dataset import Dataset, SharedDataset, Vectors
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Recipe, require_finite
from cvrunner.models.interface import Learner

if TYPE_CHECKING:
    from cvrunner.models.profiling import Workload

TRIAL_RECIPE = Recipe(1, 8, 1e-4, 1e-4, "cosine", 2, 5, 0.8, 0.5, 15, 0.1)


@dataclass(frozen=True)
class FitWork:
    learner: Learner
    job: FitJob
    data: SharedDataset

    def __call__(self, node: Node) -> Iterator[EpochEnd | FitResult]:
        return self.learner.fit(self.job, self.data.open(node), node.has_gpu)


@dataclass(frozen=True)
class ScoringWork(FitWork):
    """A finished fit scores again, because it has not seen all of the rows that are now wanted of it."""

    earlier: FitResult

    def __call__(self, node: Node) -> Iterator[FitResult]:
        job, data = self.job, self.data.open(node)
        assert self.earlier.weights and job.scored is not None
        logits = np.full((len(data), job.target.width), np.nan, np.float32)
        logits[job.scored] = self.learner.predict(job.fitted(self.earlier.weights), data, job.scored, node.has_gpu)
        yield replace(self.earlier, logits=logits)


@dataclass(frozen=True)
class BatchWork:
    """Several quick fits of one learner on one input. One that fails yields its error in place of its result."""

    learner: Learner
    jobs: Sequence[FitJob]
    data: SharedDataset

    def __call__(self, node: Node) -> Iterator[list[FitResult | str]]:
        yield self._results(self.jobs, self.data.open(node))

    def _results(self, jobs: Sequence[FitJob], data: Dataset) -> list[FitResult | str]:
        try:
            return [*self.learner.fit_several(jobs, data)]
        except (TaskError, ValueError, ArithmeticError) as error:
            if len(jobs) == 1:
                return [f"{type(error).__name__}: {error}"]
            return [each for job in jobs for each in self._results([job], data)]


@dataclass(frozen=True)
class FoldWork:
    fold: FoldLogits

    def __call__(self, node: Node) -> Iterator[FoldResult]:
        yield run_fold(self.fold)


@dataclass(frozen=True)
class RefitWork:
    job: RefitJob
    features: Mapping[str, SharedDataset]  # of each arm that is a probe
    rows: np.ndarray  # of those features

    def __call__(self, node: Node) -> Iterator[pd.DataFrame]:
        features = {arm: cast(Vectors, data.open(node)).values for arm, data in self.features.items()}
        yield replicates_table(self.job, {arm: _rows_of(values, self.rows) for arm, values in features.items()})


@dataclass(frozen=True)
class PermutationWork:
    job: PermutationJob
    features: SharedDataset | None  # of a probe
    rows: np.ndarray  # of those features

    def __call__(self, node: Node) -> Iterator[np.ndarray]:
        features = _rows_of(cast(Vectors, self.features.open(node)).values, self.rows) if self.features else None
        yield permuted_scores(self.job, features)


def _rows_of(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns these rows. All of them in their order stay mapped from the disk."""
    return values if np.array_equal(rows, np.arange(len(values))) else values[rows]


@dataclass(frozen=True)
class ProfilingWork:
    measure: Callable[["Workload", bool], Any]
    workload: "Workload"

    def __call__(self, node: Node) -> Iterator[Any]:
        yield self.measure(self.workload, node.has_gpu)


def inspect_hardware(node: Node) -> Iterator[dict[str, object]]:
    import torch

    from cvrunner.models.device import best_precision, cpu_capabilities

    yield {
        "precision": best_precision(node.has_gpu),
        "gpu": torch.cuda.get_device_name() if node.has_gpu else None,
        "cpu": cpu_capabilities().get("cpu_name", platform.machine()),
        "cores": os.cpu_count(),
    }


def try_training(node: Node) -> Iterator[dict[str, object]]:
    """Yields the node's hardware, with the loss of real steps on it."""
    (hardware,) = inspect_hardware(node)
    device = f"{hardware['gpu']} (GPU {', '.join(node.gpu_ids)})" if node.has_gpu else hardware["cpu"]
    yield hardware | {"device": device, "loss": trial_loss(str(hardware["precision"]), node.has_gpu)}


def trial_loss(precision: str, gpu: bool) -> float:
    """Returns the loss over two steps of a small network on synthetic images."""
    from cvrunner.backbones.networks import choose_backbone, fetch
    from cvrunner.inputs.images.dataset import synthetic_images
    from cvrunner.models.device import accelerated
    from cvrunner.models.finetune import FineTune
    from cvrunner.models.profiling import Workload

    backbone, _ = fetch(choose_backbone("resnet18"), 64, False, 0)
    job = FitJob.without_rows(TRIAL_RECIPE, None, precision)
    workload = Workload(FineTune(), job, partial(synthetic_images, backbone, TRIAL_RECIPE.min_crop_area))
    with accelerated(gpu, precision) as accelerator:
        loss = workload.trainer(2 * TRIAL_RECIPE.batch_size, accelerator).steps(1).item()
    require_finite(loss, "The loss of a training step")
    return loss
