"""The tasks that embed the images which a frozen backbone has not yet seen."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cvrunner.cluster.node import SharedFile
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.progress import TaskState
from cvrunner.engine.on_node import SharedFeatures, SharedPixels, embed_rows
from cvrunner.engine.starting_weights import weights_file
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan
from cvrunner.runs.embedding_cache import EmbeddingCache
from cvrunner.runs.folder import RunFolder

IMAGES_A_TASK = 256


class Embeddings:
    """Of one arm."""

    def __init__(self, arm: Arm, plan: Plan, folder: RunFolder) -> None:
        self._arm, self._plan, self._folder = arm, plan, folder
        self._backbone, self._hashes = plan.backbones[arm.name], plan.images["pixel_hash"]
        self._network = self._backbone.key(plan.precision_of(arm))
        self._cache = EmbeddingCache(plan.config.cache or folder.scratch.store.path(), self._network)
        # One row stands for all copies of an image.
        self.missing = np.flatnonzero(self._hashes.isin(self._cache.missing(self._hashes)) & ~self._hashes.duplicated())

    def tasks(self, pixels: Callable[[], SharedPixels], request: Request) -> list[Task]:
        if not len(self.missing):
            return []
        chunks = np.array_split(self.missing, -(-len(self.missing) // IMAGES_A_TASK))
        return [self._task(rows, pixels(), request) for rows in chunks]

    def _task(self, rows: np.ndarray, pixels: SharedPixels, request: Request) -> Task:
        backbone, hashes = self._backbone, self._hashes.iloc[rows].tolist()
        weights = weights_file(backbone, self._folder)
        title = f"{self._arm.name} images {rows[0] + 1} to {rows[-1] + 1}"
        return Task(
            fingerprint(self._network, hashes),
            TaskState(title, "embedding", len(rows) * max(backbone.flops, 1)),
            request,
            lambda: partial(embed_rows, backbone, self._plan.precision_of(self._arm), rows, pixels, weights),
            lambda features, _: self._cache.add(hashes, features),
        )

    def features(self) -> SharedFeatures:
        """(images, features), once the tasks are done."""
        inputs, name = self._folder.scratch.inputs, f"features-{fingerprint(self._network, self._plan.data)}.npy"
        if not inputs.exists(name):
            with inputs.writing(name) as file:
                np.save(file, self._cache.features(self._hashes))
        return SharedFeatures(SharedFile(name, inputs.path(name)))
