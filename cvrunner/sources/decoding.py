"""Reads many image files in parallel, each through its source, and measures their bit depths."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from threading import Lock
from typing import TypeVar

import numpy as np
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint, fingerprint
from cvrunner.core.phrases import bullets, counted, truncated_lines
from cvrunner.core.versions import installed_versions
from cvrunner.sources import SERIES, SOURCES, source_by_content, source_of
from cvrunner.sources.dicom.folder import dicom_files
from cvrunner.sources.interface import RawImage, Source
from cvrunner.sources.masks import may_be_label_map
from cvrunner.sources.scaling import IntensityScale, lacks_a_depth
from cvrunner.sources.scan import LoadedScan, ScanSource, Slice, file_of, slice_of, split_series, stored_path

FILES_IN_FLIGHT = 256
MASK_SLICES_SAMPLED = 16
DEPTHS = (8, 10, 12, 14, 16)

File = TypeVar("File")
Result = TypeVar("Result")


def reader_of(path: Path) -> Source:
    """Returns a file's source. Pictures are the default, because a table may list a file of any name."""
    file = file_of(path)
    if os.path.isdir(stored_path(file)):  # noqa: PTH112, because Path's fails on a name that is too long
        return SERIES
    return source_of(file) or source_by_content(file) or SOURCES[0]


def scans_among(paths: Sequence[Path]) -> dict[Path, ScanSource]:
    """Returns the source of each of these images' files that is a scan, and refuses if its library is missing."""
    sources = {file: reader_of(file) for file in dict.fromkeys(map(file_of, paths))}
    scans = {file: source for file, source in sources.items() if isinstance(source, ScanSource)}
    for source in dict.fromkeys(scans.values()):
        source.require_library()
    return scans


class ImageFile:
    """A file that is read once for all its slices, which may be decoded in several threads."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()
        self._scan: LoadedScan | InputError | None = None

    def decode(self, slice_id: Slice | None, scale: IntensityScale) -> Image.Image:
        source = reader_of(self._path)
        if isinstance(source, ScanSource):
            with source.reading_errors(self._path):
                return scale.picture(self._loaded(source)(slice_id))
        if slice_id:
            raise InputError(f"{self._path}: it has no slice {slice_id}; only DICOM and NIfTI files have slices")
        deep = source.deep_values(self._path)
        if not deep and scale.is_by_depth:
            return source.picture(self._path)
        values = deep or RawImage(np.asarray(source.picture(self._path)))
        try:
            return scale.picture(values)
        except ValueError as error:
            raise InputError(f"{self._path}: {error}") from None

    def _loaded(self, source: ScanSource) -> LoadedScan:
        with self._lock:
            if self._scan is None:
                try:
                    source.require_library()
                    with source.reading_errors(self._path):
                        self._scan = source.load(self._path)
                except InputError as error:
                    self._scan = InputError(*error.args)  # without the frames, which may hold the file's bytes
        if isinstance(self._scan, InputError):
            raise InputError(*self._scan.args)
        return self._scan


def decode(path: Path, scale: IntensityScale) -> Image.Image:
    """Returns the upright 8-bit RGB image."""
    return ImageFile(file_of(path)).decode(slice_of(path), scale)


def may_be_mask(path: Path) -> bool:
    """Returns whether a file's values could be those of a segmentation mask."""
    source = reader_of(path)
    try:
        if not isinstance(source, ScanSource):
            deep = source.deep_values(path)
            return may_be_label_map(deep.colours if deep else np.asarray(source.picture(path)))
        source.require_library()
        with source.reading_errors(path):
            slices: list[Slice | None] = [*(source.slices(path, None) or [None])]
            scan, step = source.load(path), max(1, len(slices) // MASK_SLICES_SAMPLED)
            return all(may_be_label_map(scan(slice_id).colours) for slice_id in slices[::step])
    except InputError:  # `decode_all` names this file, together with those that only fail further in
        return False


def pixel_hash(picture: Image.Image) -> str:
    """Returns a hash of the pixels, which survives a change of name or of lossless format."""
    return bytes_fingerprint(repr(picture.size).encode() + picture.tobytes())


def decode_all(
    paths: Sequence[Path], scale: IntensityScale, transform: Callable[[Image.Image], Result]
) -> Iterator[Result]:
    """Yields `transform` of each image in order, and then raises one error that names every undecodable file."""

    def images() -> Iterator[tuple[ImageFile, Slice | None]]:
        """Yields each image's file and slice. A file stays in memory only until its last slice is done."""
        for name, file_paths in groupby(paths, file_of):
            file = ImageFile(name)
            yield from ((file, slice_of(path)) for path in file_paths)

    return map_files(lambda image: transform(image[0].decode(image[1], scale)), images())


def files_fingerprint(paths: Sequence[Path]) -> str:
    """Returns a hash that stays the same only while these files would decode to the same pixels. It decodes none."""

    def hash_of(path: Path) -> str:
        try:
            if reader_of(path) is SERIES:  # in which the names of the files play no part
                return fingerprint(sorted(map(file_fingerprint, dicom_files(path))))
            return file_fingerprint(path)
        except OSError:
            return ""  # `decode_all` names this file, together with those that only fail further in

    files = list(dict.fromkeys(map(stored_path, paths)))
    hashes, used = dict(zip(files, map_files(hash_of, files), strict=True)), set(map(reader_of, files))
    sources = [each for each in (*SOURCES, SERIES) if each in used]
    readers = [(each.name, each.version, installed_versions(each.libraries)) for each in sources]
    suffixes = (f"{split_series(file_of(path).name)[1]}{slice_of(path) or ''}" for path in paths)
    return fingerprint(readers, [hashes[stored_path(path)] + each for path, each in zip(paths, suffixes, strict=True)])


def map_files(read: Callable[[File], Result], files: Iterable[File]) -> Iterator[Result]:
    """Yields `read` of each file in order, from a pool of threads, and then raises one error for all that failed."""
    problems: dict[str, None] = {}  # an ordered set, because every slice of a file has the same problem
    waiting = iter(files)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        while futures := [pool.submit(read, file) for file in islice(waiting, FILES_IN_FLIGHT)]:
            for future in futures:
                try:
                    yield future.result()
                except InputError as error:
                    problems[str(error)] = None
            futures.clear()
    if problems:
        raise InputError(bullets(f"Cannot decode {counted(len(problems), 'file')}:", truncated_lines(problems)))


@dataclass(frozen=True)
class BitDepths:
    """The bits that each image really uses: the fewest of DEPTHS that hold its values, or 0 for an 8-bit file."""

    needed: np.ndarray  # by all but its hot pixels
    peak: np.ndarray  # by every pixel

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "BitDepths":
        return cls(*np.array(list(map_files(_depths_of_file, paths))).T)

    @property
    def cohort_depth(self) -> int:
        return max(int(self.needed.max()), DEPTHS[0])


def _depths_of_file(path: Path) -> tuple[int, int]:
    if isinstance(source := reader_of(path), ScanSource):  # which say themselves how they are to be shown
        return 0, 0
    try:
        deep = source.deep_values(path)
    except InputError:  # `decode_all` names this file, together with those that only fail further in
        return 0, 0
    if not deep or lacks_a_depth(values := deep.colours):
        return 0, 0
    # A sensor's faults are single pixels or lines, so a value counts only where a 2 × 2 square reaches it.
    squares = np.minimum(values[1:], values[:-1]) if len(values) > 1 else values
    squares = np.minimum(squares[:, 1:], squares[:, :-1]) if squares.shape[1] > 1 else squares
    return _bits(squares.max()), _bits(values.max())


def _bits(brightest: int) -> int:
    return next(bits for bits in DEPTHS if int(brightest) < 2**bits)
