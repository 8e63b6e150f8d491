"""The features of frozen backbones: computed in chunks, and kept under the name of their content."""

import io
import re
from functools import partial

import numpy as np
from filelock import FileLock

from cvrunner import work
from cvrunner.cluster.files import SharedFile
from cvrunner.cluster.tasks import Request, Task
from cvrunner.files import intact, write_sealed
from cvrunner.fingerprint import fingerprint
from cvrunner.inputs import weights_file
from cvrunner.plan import Plan
from cvrunner.progress import TaskProgress
from cvrunner.run_folder import KEY, RunFolder
from cvrunner.store import Store

IMAGES_A_TASK = 256
FEATURES = "features.npy"


class Embeddings:
    def __init__(self, plan: Plan, images: work.Images, folder: RunFolder) -> None:
        self._plan, self._images, self._folder = plan, images, folder
        self._kept = Store(plan.config.cache or folder.scratch, _is_embedding) / "embeddings"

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

        return [
            task(key, rows) for key, rows in self._chunks(name).items() if not intact(self._kept.path(key), FEATURES)
        ]

    def features(self, name: str) -> SharedFile:
        """(images, features), once the backbone's tasks are done."""
        path = self._folder.inputs.path(f"features-{fingerprint(self._plan.network(name), self._plan.data)}.npy")
        if not path.exists():
            chunks = [(self._kept / key).path(FEATURES) for key in self._chunks(name)]
            with self._folder.inputs.writing(path.name) as file:
                np.save(file, np.concatenate([np.load(chunk) for chunk in chunks]))
        return SharedFile(path.name, path)


def _is_embedding(name: str, first_bytes: bytes) -> bool:
    return bool(re.fullmatch(rf"embeddings/{KEY}/(features\.npy|seal\.json)", name))


def _save(folder: Store, features: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, features)
    # Two runs may share a cache.
    with FileLock(folder.path("lock")):
        write_sealed(folder, {FEATURES: buffer.getvalue()})
