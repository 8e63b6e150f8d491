"""The features of frozen backbones: computed in chunks, and kept under the name of their content."""

import io
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from cvrunner import work
from cvrunner.cluster.files import SharedFile
from cvrunner.cluster.tasks import Request, Task
from cvrunner.files import atomic, intact, write_sealed
from cvrunner.fingerprint import fingerprint
from cvrunner.inputs import weights_file
from cvrunner.plan import Plan
from cvrunner.progress import TaskProgress
from cvrunner.run_folder import RunFolder

IMAGES_A_TASK = 256
FEATURES = "features.npy"


class Embeddings:
    def __init__(self, plan: Plan, images: work.Images, folder: RunFolder) -> None:
        self._plan, self._images, self._folder = plan, images, folder
        self._kept = (plan.config.cache or folder.scratch) / "embeddings"

    def _chunks(self, name: str) -> dict[str, np.ndarray]:
        """The key and the rows of each task of a backbone."""
        hashes, network = self._plan.images["pixel_hash"], self._plan.network(name)
        chunks = np.array_split(np.arange(len(hashes)), -(-len(hashes) // IMAGES_A_TASK))
        return {fingerprint(network, n, hashes.iloc[rows].tolist()): rows for n, rows in enumerate(chunks)}

    def tasks(self, name: str, request: Request) -> list[Task]:
        backbone = self._plan.backbones[name]
        weights = weights_file(backbone, self._folder)

        def task(key: str, rows: np.ndarray) -> Task:
            return Task(
                key,
                TaskProgress(f"{name} images {rows[0] + 1} to {rows[-1] + 1}", "embedding", len(rows) * backbone.flops),
                request,
                lambda: partial(work.embed_rows, backbone, self._plan.precision, rows, self._images, weights),
                lambda features, _: _save(self._kept / key, features),
            )

        return [task(key, rows) for key, rows in self._chunks(name).items() if not intact(self._kept / key, FEATURES)]

    def features(self, name: str) -> SharedFile:
        """(images, features), once the backbone's tasks are done."""
        path = self._folder.inputs / f"features-{fingerprint(self._plan.network(name), self._plan.data)}.npy"
        if not path.exists():
            with atomic(path) as file:
                np.save(file, np.concatenate([np.load(self._kept / key / FEATURES) for key in self._chunks(name)]))
        return SharedFile(path.name, path)


def _save(folder: Path, features: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, features)
    # Two runs may share a cache.
    with FileLock(folder / "lock"):
        write_sealed(folder, {FEATURES: buffer.getvalue()})
