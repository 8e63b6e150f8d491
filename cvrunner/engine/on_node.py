"""What each kind of task does on its node.

A new worker imports this file, and timm and scikit-learn take seconds, so only the tasks that use them import them.
"""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_result import FoldResult, run_fold
from cvrunner.cluster.node import Node, SharedFile
from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex

if TYPE_CHECKING:
    from cvrunner.models.footprint import Footprint
    from cvrunner.models.learners.interface import Learner
    from cvrunner.models.timing import Timing
    from cvrunner.sources.bags.bag_store import BagIndex, BagStore


@dataclass(frozen=True)
class SharedPixels:
    file: SharedFile
    index: PixelIndex

    def open(self, node: Node) -> PixelCache:
        return PixelCache(node.file(self.file), self.index)


@dataclass(frozen=True)
class SharedFeatures:
    file: SharedFile

    def open(self, node: Node) -> np.ndarray:
        return np.load(node.file(self.file), mmap_mode="r")


@dataclass(frozen=True)
class SharedBags:
    file: SharedFile
    index: "BagIndex"

    def open(self, node: Node) -> "BagStore":
        from cvrunner.sources.bags.bag_store import BagStore

        return BagStore(node.file(self.file), self.index)


SharedItems = SharedPixels | SharedFeatures | SharedBags


def inspect_hardware(node: Node) -> Iterator[dict[str, object]]:
    import torch

    from cvrunner.models.device import best_precision, cpu_abilities

    yield {
        "precision": best_precision(node.has_gpu),
        "gpu": torch.cuda.get_device_name() if node.has_gpu else None,
        "cpu": cpu_abilities().get("cpu_name", platform.machine()),
        "cores": os.cpu_count(),
    }


def measure_steps(job: FitJob, trains: bool, node: Node) -> Iterator["Timing"]:
    from cvrunner.models.timing import time_steps

    yield time_steps(job, trains, node.has_gpu)


def measure_bag_steps(job: FitJob, instances: float, node: Node) -> Iterator["Timing"]:
    from cvrunner.models.timing import time_bags

    yield time_bags(job, instances, node.has_gpu)


def measure_memory(job: FitJob, node: Node) -> Iterator["Footprint"]:
    from cvrunner.models.footprint import measure_footprint

    yield measure_footprint(job, node.has_gpu)


def try_training(node: Node) -> Iterator[dict[str, object]]:
    """The hardware, and the loss of real steps on it."""
    from cvrunner.models.dummy_training import trial_loss

    (hardware,) = inspect_hardware(node)
    device = f"{hardware['gpu']} (card {', '.join(node.gpu_ids)})" if node.has_gpu else hardware["cpu"]
    yield hardware | {"device": device, "loss": trial_loss(str(hardware["precision"]), node.has_gpu)}


def train(
    learner: "Learner", job: FitJob, items: SharedItems, start: SharedFile | None, node: Node
) -> Iterator[EpochEnd | FitResult]:
    yield from learner.fit(job, items.open(node), node.file(start).read_bytes() if start else None, node.has_gpu)


def predict_again(
    learner: "Learner", job: FitJob, items: SharedItems, earlier: FitResult, node: Node
) -> Iterator[FitResult]:
    """For a finished fit that has not seen all of the images that it must score."""
    assert earlier.weights and job.scored is not None
    opened, trained = items.open(node), Trained(job.backbone, job.precision, job.target, earlier.weights)
    logits = np.full((len(opened), job.target.width), np.nan, np.float32)
    logits[job.scored] = learner.predict(trained, opened, job.scored, node.has_gpu)
    yield replace(earlier, logits=logits)


def embed_rows(
    backbone: Backbone, precision: str, rows: np.ndarray, pixels: SharedPixels, weights: SharedFile, node: Node
) -> Iterator[np.ndarray]:
    from cvrunner.models.embedding import embed

    yield embed(backbone, precision, rows, pixels.open(node), node.file(weights).read_bytes(), node.has_gpu)


def aggregate(fold: FoldLogits, node: Node) -> Iterator[FoldResult]:
    yield run_fold(fold)
