"""A cohort's bags in one file, from which a fit reads only the instances that it needs.

Each bag's instances are stored shuffled, so any range of them is a random sample, and takes one read. The file is
read and not mapped, so that no process grows with it.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.sources.bag_file import read_bag
from cvrunner.sources.bag_manifest import BagManifest, bag_hash, read_ahead


@dataclass(frozen=True)
class BagIndex:
    sizes: np.ndarray  # the instances of each bag
    width: int
    dtype: str

    @classmethod
    def of(cls, manifest: BagManifest) -> Self:
        return cls(
            manifest.sizes, manifest.width, "float16" if all(bag.is_half for bag in manifest.bags) else "float32"
        )

    @property
    def instance_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize

    @property
    def total_bytes(self) -> int:
        return int(self.sizes.sum()) * self.instance_bytes


@dataclass(frozen=True)
class InstanceRange:
    """A range holds some of one bag's instances. At the bag's end it carries on from the beginning."""

    row: int
    start: int
    count: int


def write_bags(file: BinaryIO, manifest: BagManifest, seed: Callable[[str, int], int]) -> BagIndex:
    """Writes each bag shuffled, under the seed that its hash and its number of instances give."""
    index, hashes = BagIndex.of(manifest), dict(zip(manifest.paths, manifest.hashes, strict=True))

    def shuffled(path: Path) -> np.ndarray:
        if bag_hash(values := read_bag(path)) != hashes[path]:
            raise InputError(f"{path} changed while this command was reading it. Repeat the command.")
        order = np.random.default_rng(seed(hashes[path], len(values))).permutation(len(values))
        return values[order].astype(index.dtype, copy=False)

    for future in read_ahead(shuffled, manifest.paths):
        file.write(future.result().data)
    return index


class BagStore:
    def __init__(self, source: Path | bytes, index: BagIndex) -> None:
        self._source, self.index = source, index
        self._firsts = np.concatenate([[0], np.cumsum(index.sizes)]).tolist()

    def __len__(self) -> int:
        return len(self.index.sizes)

    def read(self, ranges: Sequence[InstanceRange], out: np.ndarray | None = None) -> np.ndarray:
        """Returns the (instances, width) values of the ranges, one after another."""
        if out is None:
            out = np.empty((sum(each.count for each in ranges), self.index.width), self.index.dtype)
        filled = 0
        with self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source) as file:
            for each in ranges:
                to_the_end = min(each.count, int(self.index.sizes[each.row]) - each.start)
                for start, count in ((each.start, to_the_end), (0, each.count - to_the_end)):
                    file.seek((self._firsts[each.row] + start) * self.index.instance_bytes)
                    if count and file.readinto(out[filled : filled + count].data) < count * self.index.instance_bytes:
                        raise OSError("The working copy of the bags was cut short.")
                    filled += count
        return out
