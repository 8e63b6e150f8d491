"""Scans as the features of a frozen backbone: one vector a scan, or a bag of its slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import Node, SharedFile, forget_kept
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.config.volumes import VOLUME_KEYS
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.progress import TaskState
from cvrunner.inputs.bags.store import BagIndex
from cvrunner.inputs.images.embedded import USUAL_FEATURES, EmbeddingCache
from cvrunner.inputs.interface import GraphInput, InputText, mean_attributions, vectors_name
from cvrunner.inputs.volumes import NETWORK_KEYS, Scans
from cvrunner.inputs.volumes.store import ScanIndex, ScanStore
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Dataset, Form, InputSpec, SharedDataset, Vectors
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner

if TYPE_CHECKING:
    from cvrunner.models.profiling import Workload

# A task embeds about so many slices, and the driver holds the features of about so many at once.
SLICES_PER_TASK, SLICES_HELD = 512, 8192


@dataclass(frozen=True)
class ScanEmbeddingWork:
    backbone: Backbone
    precision: str
    rows: list[int]
    scans: SharedFile
    index: ScanIndex
    weights: SharedFile
    runtime: str

    def __call__(self, node: Node) -> Iterator[np.ndarray]:
        from cvrunner.inputs.volumes.dataset import embed_scans

        store, weights = ScanStore(node.file(self.scans), self.index), node.file(self.weights)
        features = embed_scans(self.backbone, self.precision, self.rows, store, weights, node.has_gpu, self.runtime)
        yield np.concatenate(features)


class EmbeddedScans(Scans):
    """A scan's vector is the mean over its slices, or the features of a few planes side by side, or of its volume."""

    name = "embedded scans"
    form: ClassVar[Form] = "vectors"
    default_slices = "all"
    uses = (*NETWORK_KEYS, *VOLUME_KEYS, "image_size", "cache", "runtime")
    defaults = {}
    trains_backbone = False

    weights: SharedFile

    @property
    def spec(self) -> InputSpec:
        return InputSpec(USUAL_FEATURES)

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        """Returns the backbone's forward pass, beside which a fit on its features costs little."""
        how = self.preparation
        if len(how.channels) > 3 or not (workload := super().workload(FineTune(), job)):
            return None
        return replace(workload, train_scale=0, evaluate_scale=1 if how.view.count else self._mean_slices)

    def prepare(self, workspace: Workspace, precision: str, request: Request) -> list[Task]:
        return self._tasks(workspace, precision, request, self.settings.runtime)

    def _tasks(self, workspace: Workspace, precision: str, request: Request, runtime: str = "torch") -> list[Task]:
        cache, names = self._cache(workspace, precision), self._vector_names()
        lacking = cache.missing(name for own in names for name in own)
        missing = [
            row for row in np.flatnonzero(~self._hashes.duplicated()).tolist() if not lacking.isdisjoint(names[row])
        ]

        def task(rows: list[int]) -> Task:
            own, index = [name for row in rows for name in names[row]], self._scans.index(self.preparation)
            work = self.backbone, precision, rows, self._scans.file(self.preparation), index, self.weights
            title = f"{self.arm} scans {rows[0] + 1} to {rows[-1] + 1}"
            return Task(
                name=fingerprint(self.key(precision), own),
                status=TaskState(title, "embedding", len(own) * max(self.backbone.flops, 1)),
                request=request,
                work=partial(ScanEmbeddingWork, *work, runtime),
                receive=lambda features, _: cache.add(own, features),
            )

        return list(map(task, self._parts(missing, SLICES_PER_TASK)))

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        def vectors() -> np.ndarray:
            is_mean = self.preparation.view.count is None
            return np.array(
                [each.mean(axis=0) if is_mean else each.ravel() for each in self._features(workspace, precision)]
            )

        return workspace.share_vectors(self._features_name(precision), vectors)

    def read(self, workspace: Workspace, precision: str, gpu: bool) -> Dataset:
        node = Node("this process", ["0"] * gpu)
        for task in self._tasks(workspace, precision, Request()):
            task.receive(next(iter(task.work()(node))), {})
        forget_kept()
        return self.share(workspace, precision).open(node)

    def _features_name(self, precision: str) -> str:
        return vectors_name(self.name, self.key(precision), self._hashes.tolist())

    def _vector_names(self) -> list[list[str]]:
        """Returns the names in the cache of each scan's vectors."""
        counts = [1] * len(self._hashes) if self._is_volume else self._scans.index(self.preparation).counts
        return [
            [f"{each}-{number}" for number in range(count)] for each, count in zip(self._hashes, counts, strict=True)
        ]

    def _parts(self, rows: Sequence[int], slices: int) -> list[list[int]]:
        """Cuts the rows into runs of about so many slices."""
        counts = self._scans.index(self.preparation).counts[list(rows)]
        return pd.Series(rows).groupby((np.cumsum(counts) - counts) // slices).agg(list).tolist() if len(rows) else []

    def _features(self, workspace: Workspace, precision: str) -> Iterator[np.ndarray]:
        """Yields each scan's (vectors, features)."""
        cache, names = self._cache(workspace, precision), self._vector_names()
        for rows in self._parts(range(len(names)), SLICES_HELD):
            features = cache.features(pd.Series([name for row in rows for name in names[row]]))
            yield from np.split(features, np.cumsum([len(names[row]) for row in rows])[:-1])

    def _cache(self, workspace: Workspace, precision: str) -> EmbeddingCache:
        return EmbeddingCache(workspace.embedding_cache or workspace.scratch.path(), self.key(precision))

    def describe(self, learner: Learner, precision: str) -> InputText:
        text = super().describe(learner, precision)
        return replace(text, preparation=[*text.preparation, f"Its weights were frozen{self._pooled_in_words}."])

    @property
    def _pooled_in_words(self) -> str:
        count = 1 if self._is_volume else self.preparation.view.count
        return "" if count == 1 else f", and the features of a scan's slices were {'joined' if count else 'averaged'}"

    def _learnt(self, learner: Learner) -> str:
        return f"frozen, with {learner.noun} fitted on its features"

    def graph_input(self) -> GraphInput:
        from cvrunner.inputs.volumes.graph import slices_of_a_scan, whole_scans

        how, weights = self.preparation, self.weights.path.read_bytes()
        if self.form == "vectors" and how.view.count:
            return whole_scans(how, self.backbone, weights)
        return slices_of_a_scan(how, self.backbone, weights, is_averaged=self.form == "vectors")

    def _attribute(self, values: np.ndarray, learner: Learner, members: Sequence[FittedModel]) -> Attribution:
        """Of a scan's every slice, each is scored alone. For a linear learner those logits average to the scan's."""
        if self.preparation.view.count:
            return super()._attribute(values, learner, members)
        bag = Vectors(self._embedded(values))
        return Attribution(
            np.mean([learner.predict(each, bag, np.arange(len(bag)), False) for each in members], axis=0) / len(bag)
        )

    def _embedded(self, values: np.ndarray) -> np.ndarray:
        from cvrunner.inputs.volumes.dataset import embed_scans

        store = ScanStore(values.tobytes(), ScanIndex(np.array([len(values)]), values.shape[1:]))
        return embed_scans(self.backbone, "fp32", [0], store, self.weights.path, False)[0]


class SliceBags(EmbeddedScans):
    """Each scan is a bag, whose instances are its slices."""

    name = "slice bags"
    form = "bags"
    uses = (*EmbeddedScans.uses, "max_bag_size")

    @property
    def spec(self) -> InputSpec:
        return InputSpec(USUAL_FEATURES, instances=min(self._mean_slices, self.settings.max_bag_size))

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        return workspace.once((self.name, self.key(precision)), lambda: self._write(workspace, precision))

    def _write(self, workspace: Workspace, precision: str) -> SharedDataset:
        from cvrunner.inputs.bags.dataset import BagDataset

        with workspace.scratch.writing(name := self._features_name(precision)) as file:
            for bag in self._features(workspace, precision):
                # A store of bags is shuffled, so that any range of one is a random sample.
                file.write(bag[np.random.default_rng(len(bag)).permutation(len(bag))].data)
        index = BagIndex(self._scans.index(self.preparation).counts, bag.shape[1], "float32")
        return SharedDataset(partial(BagDataset.open, index), (workspace.file(name),))

    def describe(self, learner: Learner, precision: str) -> InputText:
        sampled = f"Training saw at most {self.settings.max_bag_size:,} of a scan's slices, and all were scored."
        return replace(super().describe(learner, precision), training=[sampled])

    @property
    def _pooled_in_words(self) -> str:
        return ", and each slice's features were one vector of its scan's bag"

    def _learnt(self, learner: Learner) -> str:
        return f"frozen, with {learner.noun} over each scan's slices"

    def _attribute(self, values: np.ndarray, learner: Learner, members: Sequence[FittedModel]) -> Attribution:
        import torch

        bag = torch.from_numpy(self._embedded(values))
        return mean_attributions(learner, members, InputSpec(bag.shape[1]), [bag])[0]
