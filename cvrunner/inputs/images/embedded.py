"""Images, as the features of a frozen backbone, and the cache that several runs may share for them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import Node, SharedFile, forget_kept
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import RunError
from cvrunner.core.fingerprint import ANY_FINGERPRINT as KEY
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.progress import TaskState
from cvrunner.core.store import Store
from cvrunner.inputs.images import BACKBONE_KEYS, Images
from cvrunner.inputs.images.decoding import DecodedImages, PixelShape, decoded
from cvrunner.inputs.interface import InputText, vectors_name
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Dataset, InputSpec, SharedDataset, Vectors
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex

if TYPE_CHECKING:
    import torch

    from cvrunner.models.profiling import Workload

IMAGES_PER_TASK = 256
# The number of features is known only once an image has been embedded, so estimates take this many.
USUAL_FEATURES = 2048
BATCH_FILE = re.compile(rf"embeddings/{KEY}/{KEY}\.safetensors")


class EmbeddingCache:
    """A cache holds one network's features. Each file is a batch, named by its own hash, so none is ever rewritten."""

    def __init__(self, root: Path, network: str) -> None:
        self._store = Store(root, lambda name, _: bool(BATCH_FILE.fullmatch(name))) / f"embeddings/{network}"

    def add(self, pixel_hashes: Sequence[str], features: np.ndarray) -> None:
        content = save({"features": np.ascontiguousarray(features)}, {"pixel_hashes": " ".join(pixel_hashes)})
        self._store.write(f"{bytes_fingerprint(content)}.safetensors", content)

    def missing(self, pixel_hashes: Iterable[str]) -> set[str]:
        wanted = set(pixel_hashes)
        return wanted - {each for _, held in self._batches(wanted) for each in held}

    def features(self, pixel_hashes: pd.Series) -> np.ndarray:
        """Returns the (images, features) of images that are not missing."""
        rows_of, features = pixel_hashes.groupby(pixel_hashes.to_numpy()).indices, None
        for name, held in self._batches(set(rows_of)):
            batch = load(self._store.read(name) or b"")["features"]
            if features is None:
                features = np.empty((len(pixel_hashes), batch.shape[1]), batch.dtype)
            for pixel_hash, own in zip(held, batch, strict=True):
                features[rows_of.pop(pixel_hash, [])] = own
        if rows_of or features is None:
            raise RunError(f"Embeddings vanished from {self._store.path()} during the run. Repeat the command.")
        return features

    def _batches(self, wanted: set[str]) -> Iterator[tuple[str, list[str]]]:
        """Yields the undamaged files that hold any of these images, each with the hashes of its rows."""
        for name in self._store.names():
            try:
                with safe_open(self._store.path(name), "numpy") as file:
                    held = (file.metadata() or {}).get("pixel_hashes", "").split()
            except (SafetensorError, OSError):  # damaged, or another run's unfinished write
                continue
            if not wanted.isdisjoint(held) and name == f"{self._store.fingerprint(name)}.safetensors":
                yield name, held


@dataclass(frozen=True)
class EmbeddingWork:
    """A node embeds these rows of the decoded images."""

    backbone: Backbone
    precision: str
    rows: np.ndarray
    pixels: SharedFile
    index: PixelIndex
    weights: SharedFile
    runtime: str = "torch"

    def __call__(self, node: Node) -> Iterator[np.ndarray]:
        from cvrunner.inputs.images.dataset import embed

        pixels, weights = PixelCache(node.file(self.pixels), self.index), node.file(self.weights)
        yield embed(self.backbone, self.precision, self.rows, pixels, weights, node.has_gpu, self.runtime)


class Embedded(Images):
    """Each image is embedded once, and a cache keeps its features under the hash of its pixels."""

    name = "embedded"
    form = "vectors"
    uses = (*BACKBONE_KEYS, "cache", "runtime")
    trains_backbone = False

    weights: SharedFile

    @property
    def pixel_shape(self) -> PixelShape:
        return self.settings.image_size, 1, self.backbone.framing

    @property
    def spec(self) -> InputSpec:
        return InputSpec(USUAL_FEATURES)

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        """Returns the backbone's forward pass, beside which a fit on its features costs little."""
        workload = super().workload(FineTune(), job)
        return workload and replace(workload, train_scale=0)

    def prepare(self, workspace: Workspace, precision: str, request: Request) -> list[Task]:
        cache, hashes = self._cache(workspace, precision), workspace.cohort.images["pixel_hash"]
        # One row stands for all copies of an image.
        missing = np.flatnonzero(hashes.isin(cache.missing(hashes)) & ~hashes.duplicated())
        if not len(missing):
            return []
        images = decoded(workspace, self.pixel_shape)

        def task(rows: np.ndarray) -> Task:
            own, title = hashes.iloc[rows].tolist(), f"{self.arm} images {rows[0] + 1} to {rows[-1] + 1}"
            return Task(
                name=fingerprint(self.key(precision), own),
                status=TaskState(title, "embedding", len(rows) * max(self.backbone.flops, 1)),
                request=request,
                work=partial(self._work, images, precision, rows, self.settings.runtime),
                receive=lambda features, _: cache.add(own, features),
            )

        return list(map(task, np.array_split(missing, -(-len(missing) // IMAGES_PER_TASK))))

    def _work(self, images: DecodedImages, precision: str, rows: np.ndarray, runtime: str = "torch") -> EmbeddingWork:
        return EmbeddingWork(self.backbone, precision, rows, images.file, images.index, self.weights, runtime)

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        hashes, key = workspace.cohort.images["pixel_hash"], self.key(precision)
        name = workspace.once(("embedded", key), lambda: vectors_name(key, hashes.tolist()))
        return workspace.share_vectors(name, lambda: self._cache(workspace, precision).features(hashes))

    def _cache(self, workspace: Workspace, precision: str) -> EmbeddingCache:
        return EmbeddingCache(workspace.embedding_cache or workspace.scratch.path(), self.backbone.key(precision))

    def read(self, workspace: Workspace, precision: str, gpu: bool) -> Dataset:
        work = self._work(decoded(workspace, self.pixel_shape), precision, np.arange(len(workspace.cohort.images)))
        (features,) = work(Node("this process", ["0"] * gpu))
        forget_kept()
        return Vectors(features)

    def describe(self, learner: Learner, precision: str) -> InputText:
        text = super().describe(learner, precision)
        return replace(
            text,
            model=f"the network {self.backbone.architecture}, frozen, with {learner.noun} fitted on its features",
            preparation=[*text.preparation, "Its weights were frozen."],
            training=[],
        )

    def _attribute(
        self, crops: list["torch.Tensor"], learner: Learner, members: Sequence[FittedModel]
    ) -> list[Attribution]:
        import torch

        from cvrunner.backbones.activation_map import activation_maps
        from cvrunner.backbones.networks import build

        network, attributions = build(self.backbone, self.weights.path.read_bytes()).eval(), []
        for crop in crops:
            with torch.no_grad():
                slopes = torch.from_numpy(_slopes(learner, members, network(crop)[0].numpy()))
            maps = activation_maps(network, crop, partial(torch.matmul, other=slopes))
            attributions.append(Attribution(np.moveaxis(maps, 0, -1)))
        return attributions


def _slopes(learner: Learner, members: Sequence[FittedModel], features: np.ndarray) -> np.ndarray:
    """Returns what one more of each feature adds to the mean logits. For a probe these are its weights."""
    steps = Vectors(features + np.eye(len(features) + 1, len(features), dtype=np.float32))
    logits = np.mean([learner.predict(member, steps, np.arange(len(steps)), False) for member in members], axis=0)
    return logits[:-1] - logits[-1]
