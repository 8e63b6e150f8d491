"""Reads many files at once, each through its source."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint, fingerprint
from cvrunner.core.phrases import bullets, counted
from cvrunner.core.versions import installed_versions
from cvrunner.sources import SOURCES, source_of
from cvrunner.sources.interface import Source, Values
from cvrunner.sources.scaling import Scale

FILES_IN_FLIGHT = 256
MOST_NAMED = 500

Result = TypeVar("Result")


def reader_of(path: Path) -> Source:
    """A table may list a file of any name, and the first source tells its formats by their content."""
    return source_of(path) or SOURCES[0]


def decode(path: Path, scale: Scale) -> Image.Image:
    """The upright 8-bit RGB picture."""
    source = reader_of(path)
    if not (values := source.deep_values(path)):
        if scale.is_by_depth:
            return source.picture(path)
        values = Values(np.asarray(source.picture(path)))
    try:
        return scale.picture(values)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def pixel_hash(picture: Image.Image) -> str:
    """An image's content hash. It survives a change of name or of lossless format."""
    return bytes_fingerprint(repr(picture.size).encode() + picture.tobytes())


def decode_all(paths: Sequence[Path], scale: Scale, use: Callable[[Image.Image], Result]) -> Iterator[Result]:
    """`use` of each picture, in order. Ends with one error that names every file that does not decode."""
    return map_files(lambda path: use(decode(path, scale)), paths)


def files_fingerprint(paths: Sequence[Path]) -> str:
    """Stays the same only while these files would decode to the same pixels. It decodes none of them."""

    def hash_of(path: Path) -> str:
        try:
            return file_fingerprint(path)
        except OSError:
            return ""  # `decode_all` names this file, together with those that only fail further in

    readers = [(source.name, source.version, installed_versions(source.libraries)) for source in SOURCES]
    return fingerprint(readers, list(map_files(hash_of, paths)))


def map_files(read: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    problems = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(paths), FILES_IN_FLIGHT):
            for future in [pool.submit(read, path) for path in paths[start : start + FILES_IN_FLIGHT]]:
                try:
                    yield future.result()
                except InputError as error:
                    problems.append(str(error))
    if problems:
        shown = [*problems[:MOST_NAMED], *(["and more"] if problems[MOST_NAMED:] else [])]
        raise InputError(bullets(f"Cannot decode {counted(len(problems), 'file')}:", shown))
