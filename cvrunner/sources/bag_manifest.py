"""Reads every bag of a cohort once, checks it, and keeps only what is small."""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import LENGTH
from cvrunner.core.phrases import bullets, counted, truncated_lines
from cvrunner.sources.bag_file import memory_errors, read_bag, require_reader
from cvrunner.sources.bag_origin import Origin, common_origins, read_origin

# Few, because each holds a whole bag.
BAGS_IN_FLIGHT = 4
CHUNK_VALUES = 1 << 18

Result = TypeVar("Result")


def bag_hash(values: np.ndarray) -> str:
    """Returns a hash of the values of `read_bag`, which survives a new name, format or wider type of number."""
    digest = hashlib.sha256(repr((values.shape, values.itemsize)).encode())
    digest.update(values.data)
    return digest.hexdigest()[:LENGTH]


@dataclass(frozen=True)
class BagSummary:
    content_hash: str
    instances: int
    mean: np.ndarray  # (width,)
    is_half: bool  # whether float16 holds it exactly
    is_blank: bool  # whether all its values are the same, as in a placeholder of zeros
    origin: Origin

    @classmethod
    def of(cls, path: Path) -> Self:
        import torch

        values, total, least, most = read_bag(path), np.float64(0), np.inf, -np.inf
        # torch widens float16 many times faster than numpy does.
        for block in torch.from_numpy(values).split(max(1, CHUNK_VALUES // values.shape[1])):
            wide = block.float().numpy()
            if not np.isfinite([low := wide.min(), high := wide.max()]).all():
                faulty = int((~np.isfinite(values)).any(axis=1).sum())
                raise InputError(f"{path}: values are not finite in {faulty:,} of {counted(len(values), 'instance')}")
            total, least, most = total + wide.sum(axis=0, dtype=np.float64), min(least, low), max(most, high)
        mean = np.asarray(total / len(values), np.float32)
        is_blank = least == most and values.size > 1
        return cls(bag_hash(values), len(values), mean, values.dtype == np.float16, is_blank, read_origin(path))


@dataclass(frozen=True)
class BagManifest:
    """The summaries of one folder's bags, in the order of the cohort's rows."""

    paths: Sequence[Path]
    bags: Sequence[BagSummary]
    origins: dict[str, Origin]  # of each magnification's bags

    @classmethod
    def of(cls, paths: Sequence[Path], known_problems: Sequence[str] = (), magnifications: Sequence[str] = ()) -> Self:
        """Reads every bag, and raises one error that names all those which cannot be used."""
        for path in {path.suffix: path for path in paths}.values():
            require_reader(path)
        read, problems = {}, list(known_problems)
        distinct = list(dict.fromkeys(paths))
        for path, future in zip(distinct, read_ahead(BagSummary.of, distinct), strict=True):
            try:
                read[path] = future.result()
            except InputError as error:
                problems.append(str(error))
        origins, unlike = common_origins(
            {path: bag.origin for path, bag in read.items()},
            dict(zip(paths, magnifications or [""] * len(paths), strict=True)),
        )
        if problems := problems + [f"{path}: {fault}" for path, fault in (_width_mismatches(read) | unlike).items()]:
            raise InputError(bullets(f"Cannot use {counted(len(problems), 'bag')}:", truncated_lines(problems)))
        return cls(paths, [read[path] for path in paths], origins)

    @property
    def width(self) -> int:
        return len(self.bags[0].mean)

    @property
    def hashes(self) -> list[str]:
        return [bag.content_hash for bag in self.bags]

    @property
    def without_origin(self) -> list[Path]:
        """Returns the bags that state nothing of their origin, unless that is all of them."""
        silent = [path for path, bag in zip(self.paths, self.bags, strict=True) if not bag.origin.stated]
        return list(dict.fromkeys(silent)) if len(silent) < len(self.paths) else []

    @property
    def sizes(self) -> np.ndarray:
        return np.array([bag.instances for bag in self.bags])

    @property
    def means(self) -> np.ndarray:
        """Returns the (bags, width) mean of each bag's instances."""
        return np.stack([bag.mean for bag in self.bags])


def read_ahead(read: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Future[Result]]:
    """Yields the future of each file's `read` in order, and stays only a few files ahead of the caller."""

    def named(path: Path) -> Result:
        with memory_errors(path):
            return read(path)

    with ThreadPoolExecutor(BAGS_IN_FLIGHT) as pool:
        waiting: deque[Future[Result]] = deque()
        for path in paths:
            waiting.append(pool.submit(named, path))
            if len(waiting) == BAGS_IN_FLIGHT:
                yield waiting.popleft()
        yield from waiting


def _width_mismatches(bags: dict[Path, BagSummary]) -> dict[Path, str]:
    widths = {path: len(bag.mean) for path, bag in bags.items()}
    return {
        path: f"it has {counted(width, 'feature')}, but {count:,} of the {len(bags):,} bags have {usual:,}"
        for usual, count in Counter(widths.values()).most_common(1)
        for path, width in widths.items()
        if width != usual
    }
