"""A cohort's bags in one file, from which a fit reads only the instances that it needs.

Each bag's instances are stored shuffled, so any range of them is a random sample, and takes one read. The file is
read and not mapped, so that no process grows with it.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.inputs.bags.merging import MergedBags
from cvrunner.sources.bag_file import memory_errors, read_bag
from cvrunner.sources.bag_manifest import BagManifest, bag_hash, read_ahead


@dataclass(frozen=True)
class BagIndex:
    sizes: np.ndarray  # the instances of each bag
    width: int
    dtype: str
    firsts: np.ndarray | None = None  # each bag's first instance, unless the bags simply follow each other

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


def write_bags(
    file: BinaryIO, manifest: BagManifest, seed: Callable[[str, int], int], merged: MergedBags | None = None
) -> BagIndex:
    """Writes each bag, or each merged bag, shuffled under the seed that its hash and its number of instances give."""
    index, merged = BagIndex.of(manifest), merged or MergedBags.of(manifest)
    hashes, merged_hashes = dict(zip(manifest.paths, manifest.hashes, strict=True)), merged.hashes

    def read(path: Path) -> np.ndarray:
        if bag_hash(values := read_bag(path)) != hashes[path]:
            raise InputError(f"{path} changed while this command was reading it. Repeat the command.")
        return values

    files = read_ahead(read, [manifest.paths[row] for rows in merged.parts for row in rows])
    for rows in merged.parts:
        with memory_errors(manifest.paths[rows[0]]):
            parts = [next(files).result() for _ in rows]
            values = np.concatenate(parts) if parts[1:] else parts[0]
            order = np.random.default_rng(seed(merged_hashes[rows[0]], len(values))).permutation(len(values))
            file.write(values[order].astype(index.dtype, copy=False).data)
    sizes = np.bincount(merged.bag_of, manifest.sizes).astype(int)
    return replace(index, sizes=merged.sizes, firsts=(np.cumsum(sizes) - sizes)[merged.bag_of])


class BagStore:
    def __init__(self, source: Path | bytes, index: BagIndex) -> None:
        self._source, self.index = source, index
        self._firsts = (np.cumsum(index.sizes) - index.sizes if index.firsts is None else index.firsts).tolist()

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
