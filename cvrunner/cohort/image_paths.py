"""Finds the files that a table names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from cvrunner.core import buckets
from cvrunner.core.paths import caseless_name
from cvrunner.core.urls import url_of
from cvrunner.sources import source_of
from cvrunner.sources.dicom.folder import holds_dicom
from cvrunner.sources.scan import ScanSource, split_name, split_series

# A name may end in digits after a dot, as a DICOM uid does, and that is no extension.
EXTENSION = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{1,4}$")
SAMPLED_FILES = 3


def image_stem(name: str) -> str | None:
    """Returns an image's name without its extension, or None for any other file."""
    suffixes = source.suffixes if (source := source_of(Path(name))) else ()
    return next((name[: -len(suffix)] for suffix in suffixes if name.lower().endswith(suffix)), None)


def _is_picture(name: str) -> bool:
    source = source_of(Path(name))
    return bool(source) and not isinstance(source, ScanSource)


class FileFinder:
    """Matches a table's paths to files, which may differ in slash, case or accents, or have an extension added.

    A finder of DICOM files also finds a folder of them, where no file has that name.
    """

    def __init__(
        self,
        root: Path,
        stem_of: Callable[[str], str | None] = image_stem,
        is_picture: Callable[[str], bool] = _is_picture,
    ) -> None:
        """`stem_of` returns None for a file that needs its extension. A picture may stand in for another kind."""
        self._is_picture = is_picture
        self._root, self._stem_of, self._entries = root, stem_of, cache(self._list)
        self._finds_series = stem_of("slice.dcm") is not None
        self.converted: list[str] = []  # the cells that name a kind of file of which only a picture is there

    def list_folders(self, cells: Iterable[str]) -> None:
        """Lists the cells' folders side by side, if they lie in a bucket. That only saves time."""
        if url_of(self._root):
            buckets.list_folders((self._root / self._relative(cell).replace("\\", "/")).parent for cell in cells)

    def _relative(self, cell: str) -> str:
        """Returns a cell that gives an object's whole URL as its path from the root."""
        root = url_of(self._root) if "://" in cell else None
        if root and cell.split("/")[:3] == root.split("/")[:3]:
            return posixpath.relpath(f"/{cell}", f"/{root}")
        return cell

    def find(self, cell: str) -> list[str]:
        """Returns each file that the cell may mean, as the disk spells it and with the cell's suffixes."""
        name, slice_id = split_name(self._relative(cell))
        files = self._files(name)
        if files != [name]:  # a folder of that very name comes before files that only begin with it
            files = self._series(name) or files
        return [f"{file}{slice_id or ''}" for file in files]

    def _series(self, cell: str) -> list[str]:
        if not self._finds_series:
            return []
        name, series = split_series(cell)
        path = Path(name.replace("\\", "/"))
        if self._holds_dicom(path):
            return [f"{path.as_posix()}{series}"]
        parent = self._folder_of(path)
        folders = (parent / each for each in self._entries(parent)[0].get(caseless_name(path.name), []))
        return [f"{folder.as_posix()}{series}" for folder in folders if self._holds_dicom(folder)]

    def _holds_dicom(self, folder: Path) -> bool:
        if url_of(folder := self._root / folder):  # a few of its files show that, and the rest can wait
            files = [folder / name for name in buckets.names_in(folder) if name[0] != "."]
            files = sorted(filter(buckets.is_file, files), key=lambda file: not source_of(file))
            buckets.fetch(*files[:SAMPLED_FILES])
            return bool(files) and holds_dicom(folder)
        return holds_dicom(folder)

    def _folder_of(self, path: Path) -> Path:
        folder = Path()
        for part in path.parts[:-1]:
            alike = self._entries(folder)[0].get(caseless_name(part), [])
            folder /= alike[0] if len(alike) == 1 else part
        return folder

    def _files(self, cell: str) -> list[str]:
        path = Path(cell.replace("\\", "/"))
        if self._is_file(path):
            return [path.as_posix()]
        folder = self._folder_of(path)
        by_name, by_stem = self._entries(folder)
        names = by_name.get(caseless_name(path.name), [])
        names = [name for name in names if self._is_file(folder / name)] or by_stem.get(caseless_name(path.name), [])
        # Never one picture for another: `a.png` beside `a.jpg` may be its mask.
        if not names and not self._is_picture(path.name):
            stem = image_stem(path.name) or EXTENSION.sub("", path.name)
            if names := list(filter(self._is_picture, by_stem.get(caseless_name(stem), []))):
                self.converted.append(cell)
        names = list(filter(self._is_picture, names)) or names  # a picture is there because it was made for this use
        exact = [name for name in names if path.name in (name, self._stem_of(name))]
        return [(folder / name).as_posix() for name in exact or names if self._is_file(folder / name)]

    def _is_file(self, path: Path) -> bool:
        return buckets.is_file(self._root / path)

    def _list(self, folder: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Returns a folder's entries by their name, and its images by their name without its extension."""
        by_name, by_stem = defaultdict(list), defaultdict(list)
        for name in buckets.names_in(self._root / folder):
            by_name[caseless_name(name)].append(name)
            if stem := self._stem_of(name):
                by_stem[caseless_name(stem)].append(name)
        return by_name, by_stem
