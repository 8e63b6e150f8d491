"""Reads each scan once for all arms, and keeps what each arm takes of it in a file that any node can fetch.

The file is read and not mapped, so that no process grows with the cohort.
"""

import io
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.cluster.node import SharedFile
from cvrunner.cohort.scans import POINT, scan_columns
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import ANY_FINGERPRINT as KEY
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.phrases import bullets, counted, truncated_lines
from cvrunner.core.store import Store
from cvrunner.core.versions import require
from cvrunner.inputs.volumes.preparation import Preparation
from cvrunner.inputs.volumes.summary import ScanSummary
from cvrunner.inputs.workspace import Workspace
from cvrunner.sources.decoding import files_fingerprint

if TYPE_CHECKING:
    from cvrunner.inputs.volumes.resampling import Prepared

# Each thread holds a whole scan, of some hundred megabytes.
MAX_THREADS = 8
SUMMARIES_FILE = re.compile(rf"scans/{KEY}\.json")


@dataclass(frozen=True)
class ScanIndex:
    counts: np.ndarray  # the slices of each scan
    shape: tuple[int, int, int]  # the channels, height and width of a slice

    @property
    def slice_bytes(self) -> int:
        return 2 * int(np.prod(self.shape))


class ScanStore:
    def __init__(self, source: Path | bytes, index: ScanIndex) -> None:
        self._source, self.index, self._firsts = source, index, np.cumsum(index.counts) - index.counts

    def __len__(self) -> int:
        return len(self.index.counts)

    def read(self, rows: Sequence[int] | np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Returns the float16 (slices, channels, height, width) values of these scans, one after another."""
        counts = self.index.counts[rows]
        out = np.empty((counts.sum(), *self.index.shape), np.float16) if out is None else out
        with self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source) as file:
            for row, part in zip(rows, np.split(out, np.cumsum(counts)[:-1]), strict=True):
                file.seek(int(self._firsts[row]) * self.index.slice_bytes)
                if file.readinto(part.data) < part.nbytes:
                    raise OSError("The working copy of the scans was cut short.")
        return out


class CohortScans:
    """It serves all arms of one command. What an earlier command found is recalled while the files are the same."""

    def __init__(self, workspace: Workspace) -> None:
        require("SimpleITK", "volumes", "Reading scans as volumes")
        self._workspace = workspace
        self._rows = workspace.cohort.images[["image", *scan_columns(workspace.cohort.images)]]
        self._wanted: dict[Preparation, bool] = {}
        self._summaries: dict[Preparation, list[ScanSummary]] = {}
        self._written: set[Preparation] = set()
        self._error: InputError | None = None

    @classmethod
    def of(cls, workspace: Workspace) -> "CohortScans":
        return workspace.once("scans", lambda: cls(workspace))

    def expect(self, how: Preparation, keep: bool) -> None:
        """Has the next reading serve this arm too. Unless it is to `keep` them, the values are dropped."""
        self._wanted.setdefault(how, keep)

    def summaries(self, how: Preparation) -> list[ScanSummary]:
        self.expect(how, keep=False)
        if self._error:
            raise self._error
        for each in [each for each in self._wanted if each not in self._summaries]:
            if recalled := self._cache and from_json(self._cache.read(self._cache_name(each))):
                self._summaries[each] = [ScanSummary(**summary) for summary in recalled]
        if how not in self._summaries:
            self._read({each: keep for each, keep in self._wanted.items() if each not in self._summaries})
        return self._summaries[how]

    def index(self, how: Preparation) -> ScanIndex:
        counts = np.array([each.slices for each in self.summaries(how)])
        return ScanIndex(counts, (len(how.channels), *how.view.slice_shape))

    def file(self, how: Preparation) -> SharedFile:
        """Returns the working copy, which is written when it is first asked for."""
        hashes = [each.content_hash for each in self.summaries(how)]
        if how not in self._written:
            self._read({how: True})
            if hashes != [each.content_hash for each in self._summaries[how]]:
                raise InputError("Some scans changed while this command was reading them. Repeat it.")
        return SharedFile(f"images-{fingerprint(hashes, how.key)}", self._workspace.scratch.path(f"images-{how.key}"))

    def _read(self, wanted: dict[Preparation, bool]) -> None:
        workspace, count = self._workspace, len(self._rows)
        workspace.progress.say(f"Reading {counted(count, 'scan')}.")
        summaries: dict[Preparation, list[ScanSummary]] = {how: [] for how in wanted}
        with ExitStack() as opened:
            kept = [how for how, keep in wanted.items() if keep]
            files = {how: opened.enter_context(workspace.scratch.writing(f"images-{how.key}")) for how in kept}
            for number, prepared in enumerate(self._prepared(list(wanted))):
                if not number:
                    needed = count * sum(prepared[how].values.nbytes for how in kept)
                    workspace.require_space(needed, "The resampled scans need")
                for how, each in prepared.items():
                    summaries[how].append(each.summary)
                    if how in files:
                        files[how].write(np.ascontiguousarray(each.values).data)
        self._summaries |= summaries
        self._written.update(kept)
        for how, own in summaries.items() if self._cache else ():
            assert self._cache
            self._cache.write(self._cache_name(how), as_json([each.model_dump() for each in own], indented=False))

    def _prepared(self, preparations: list[Preparation]) -> Iterator[dict[Preparation, "Prepared"]]:
        """Yields each scan's values in order, and then raises one error that names every scan that cannot be used."""
        from cvrunner.inputs.volumes.resampling import prepare
        from cvrunner.inputs.volumes.scan import Scan

        def read(row: dict) -> dict[Preparation, "Prepared"] | str:
            scan = Scan(self._workspace.cohort.root, row)
            try:
                return {how: prepare(scan, how) for how in preparations}
            except InputError as error:
                return str(error)  # without the frames, which hold the scan

        problems, threads = [], min(os.cpu_count() or 1, MAX_THREADS)
        rows, running = deque(self._rows.to_dict("records")), deque[Future]()
        with ThreadPoolExecutor(threads) as pool:
            while rows or running:
                running.extend(
                    pool.submit(read, rows.popleft()) for _ in range(min(threads + 1 - len(running), len(rows)))
                )
                if isinstance(result := running.popleft().result(), str):
                    problems.append(result)
                elif not problems:
                    yield result
        if problems := list(dict.fromkeys(problems)):
            self._error = InputError(
                bullets(f"Cannot use {counted(len(problems), 'scan')}:", truncated_lines(problems))
            )
            raise self._error

    @property
    def _cache(self) -> Store | None:
        root = self._workspace.embedding_cache
        return Store(root, lambda name, _: bool(SUMMARIES_FILE.fullmatch(name))) / "scans" if root else None

    def _cache_name(self, how: Preparation) -> str:
        def of_files() -> str:
            root, rows = self._workspace.cohort.root, self._rows
            files = [root / name for column in rows if not column.startswith(POINT) for name in rows[column] if name]
            return fingerprint(files_fingerprint(files), rows.to_csv())

        return f"{fingerprint(self._workspace.once('files of scans', of_files), how.key)}.json"
