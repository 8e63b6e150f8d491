"""What the inputs of one command share: the cohort, and a folder for their working copies."""

import shutil
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from cvrunner.cluster.node import SharedFile
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.models.dataset import SharedDataset, Vectors
from cvrunner.sources.scaling import IntensityScale

Value = TypeVar("Value")


def seed_by_size(content_hash: str, instances: int) -> int:
    """Returns the seed of a bag's shuffle. Its values have no say, or their rounding would draw other instances."""
    return instances


@dataclass
class Workspace:
    cohort: Cohort  # the audit replaces it with the audited one
    config: Config
    scratch: Store  # its files go when the command ends
    progress: Progress
    when_full: str = "Set TMPDIR to a larger disk, or give fewer patients at once."
    embedding_cache: Path | None = None  # a folder that outlasts the command
    shuffle_seed: Callable[[str, int], int] = seed_by_size
    scale: IntensityScale = field(default_factory=IntensityScale)  # by which the images become 8-bit
    _made: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Returns what `make` gave when this key was first asked for, so that arms share their slow work."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def require_space(self, needed: float, purpose: str) -> None:
        """Refuses unless so many bytes are free. `purpose` begins a sentence, as in "The decoded images need"."""
        root = self.scratch.root
        if needed > (free := shutil.disk_usage(root).free):
            raise InputError(
                f"{purpose} about {needed / 1e9:.2f} GB, but {root} has {free / 1e9:.2f} GB free. {self.when_full}"
            )

    def file(self, name: str) -> SharedFile:
        return SharedFile(name, self.scratch.path(name))

    def share_vectors(self, name: str, values: Callable[[], np.ndarray]) -> SharedDataset:
        """Writes (rows, features) values under a name from `vectors_name`, unless they are there already."""
        if not self.scratch.exists(name):
            with self.scratch.writing(name) as file:
                np.save(file, values())
        return SharedDataset(Vectors, (self.file(name),))


@contextmanager
def temporary_scratch(beside: Path | None = None) -> Iterator[Store]:
    """Yields the scratch folder of a command that has no run folder. Everything in it is cvrunner's."""
    with TemporaryDirectory(dir=beside) as temporary:
        yield Store(Path(temporary), lambda name, first_bytes: True)
