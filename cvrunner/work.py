"""What each kind of task does on its node."""

import os
import platform
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from cvrunner.aggregation.fold import Fold
from cvrunner.aggregation.tables import FoldResult, run_fold
from cvrunner.cluster.files import Node, SharedFile
from cvrunner.training.device import best_precision
from cvrunner.training.finetune import FineTuning, fine_tune, logits_from
from cvrunner.training.frozen import embed, fit_probe
from cvrunner.training.recipe import Backbone, EpochEnd, Examples, FitResult, Recipe
from cvrunner.training.store import ImageStore, StoreIndex
from cvrunner.training.timing import Timing, time_steps

Images = tuple[SharedFile, StoreIndex]


def _open(images: Images, node: Node) -> ImageStore:
    return ImageStore(node.file(images[0]), images[1])


def inspect(node: Node) -> Iterator[dict[str, object]]:
    yield {
        "precision": best_precision(node.gpu),
        "gpu": torch.cuda.get_device_name() if node.gpu else None,
        "cpu": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "cores": os.cpu_count(),
    }


def measure(backbone: Backbone, recipe: Recipe, precision: str, frozen: bool, node: Node) -> Iterator[Timing]:
    yield time_steps(backbone, recipe, precision, frozen, node.gpu)


def train(
    fit: FineTuning, images: Images, weights: SharedFile, checkpoint: bytes | None, pause: int, node: Node
) -> Iterator[EpochEnd | FitResult]:
    yield from fine_tune(fit, _open(images, node), node.file(weights), node.gpu, checkpoint, pause)


def repredict(fit: FineTuning, images: Images, earlier: FitResult, node: Node) -> Iterator[FitResult]:
    assert earlier.weights and fit.scored is not None
    store = _open(images, node)
    logits = np.full(len(store), np.nan, np.float32)
    logits[fit.scored] = logits_from(fit.backbone, fit.precision, earlier.weights, store, fit.scored, node.gpu)
    yield replace(earlier, logits=logits)


def embed_rows(
    backbone: Backbone, precision: str, rows: np.ndarray, images: Images, weights: SharedFile, node: Node
) -> Iterator[np.ndarray]:
    yield embed(backbone, precision, rows, _open(images, node), node.file(weights), node.gpu)


def probe(features: SharedFile, examples: Examples, c: float, node: Node) -> Iterator[FitResult]:
    yield fit_probe(np.load(node.file(features), mmap_mode="r"), examples, c)


def aggregate(fold: Fold, node: Node) -> Iterator[FoldResult]:
    yield run_fold(fold)
