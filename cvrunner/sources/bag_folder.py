"""Finds a slide's file in a folder of features, from the id that a table gives it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.paths import caseless_name
from cvrunner.core.phrases import counted
from cvrunner.core.urls import url_of

BAG_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
BAG_EXTENSION = re.compile(rf"({'|'.join(map(re.escape, BAG_SUFFIXES))})$", re.IGNORECASE)
# Only these count as an extension, since ids hold dots.
FORMATS = (
    "svs|avs|ndpi|mrxs|scn|vms|vmu|bif|czi|vsi|qptiff|svslide|sdpc|isyntax|kfb|zarr|tiff?|btf|tf[28]|dcm|dicom|nii"
    "|png|jpe?g|jp2|bmp|webp"
)
LAST_EXTENSION = re.compile(rf"\.({FORMATS}|(?<=\.nii\.)gz)$", re.IGNORECASE)
WHOLE_EXTENSION = re.compile(rf"\.((ome\.)?({FORMATS})|nii\.gz)$", re.IGNORECASE)
# CLAM writes each slide into both. Only the first has coordinates.
CLAM_FOLDERS = ("h5_files", "pt_files")
EMBED_SETTINGS = "embedding.json"  # `cvrunner embed` writes it beside those
MAX_FILES = 2_000_000


def own_names(text: str) -> list[str]:
    """Returns the names that a tool gives a slide's bag: those of `s0.ome.tif` are `s0.ome.tif` and `s0.ome`."""
    name = BAG_EXTENSION.sub("", _as_path(text).name)
    return list(dict.fromkeys([name, LAST_EXTENSION.sub("", name)]))


def _bare_name(text: str) -> str:
    """Returns the name without all of its extension, as `s0` for `s0.ome.tif`. Two slides may share it."""
    return WHOLE_EXTENSION.sub("", own_names(text)[0])


@dataclass(frozen=True)
class Match:
    """These are the files that a cell may mean, as paths under the folder."""

    files: list[str]
    is_exact: bool  # if not, only the bare names agree, so a file may be another slide's


class BagFolder:
    """A folder of bags at any depth, whose names may differ from the table's in case, accents and kind of slash."""

    def __init__(self, root: Path) -> None:
        if not buckets.is_dir(root):
            raise InputError(f"--features: there is no folder {root}.")
        self.root, self._by_name, self._by_bare_name = root, defaultdict(list), defaultdict(list)
        paths = _bag_files(root)
        if not paths:
            raise InputError(f"--features: {root} holds no .h5, .pt or .npy file. `cvrunner embed` makes them.")
        # `embed` gives each bag its slide's own name, so there a name that is only alike is another slide's.
        of_embed = {each for each in {path.parent for path in paths} if _is_of_embed(root / each)}
        for path in paths:
            self._by_name[caseless_name(path.stem)].append(path)
            if path.parent not in of_embed:
                self._by_bare_name[caseless_name(_bare_name(path.name))].append(path)
        self._is_flat = len({tuple(_folders(path)) for path in paths}) == 1

    def find(self, cell: str) -> list[str]:
        """Returns each file that the cell may mean, as a path under the root."""
        return self._match(cell).files

    def match(self, cells: Iterable[str]) -> dict[str, Match]:
        """Returns the match of each of a table's cells. A file that has one cell's own name is no other cell's."""
        found = {cell: self._match(cell) for cell in cells}
        taken = {file for match in found.values() if match.is_exact for file in match.files}
        return {
            cell: match if match.is_exact else Match([file for file in match.files if file not in taken], False)
            for cell, match in found.items()
        }

    def fetch(self, files: Iterable[str]) -> None:
        """Downloads these bags, and the files beside them that say how they were made, if they lie in a bucket."""
        paths = [self.root / file for file in files if url_of(self.root)]
        beside = [path.with_suffix(".index.npz") for path in paths]
        for path in (path for path in paths if path.parent.name in CLAM_FOLDERS):
            beside += [path.parents[1] / EMBED_SETTINGS, path.parents[1] / CLAM_FOLDERS[0] / f"{path.stem}.h5"]
        buckets.fetch(*paths, *beside)

    def example(self) -> str:
        """Describes what the folder holds, for a message."""
        first = min(min(paths) for paths in self._by_name.values())
        return f"{counted(len(self._by_name), 'slide')}, such as {first}"

    def _match(self, cell: str) -> Match:
        names, bare = own_names(cell), _bare_name(cell)
        exact = [path for name in names for path in self._by_name.get(caseless_name(name), [])]
        if files := self._closest(exact, _as_path(cell), names):
            return Match(files, True)
        alike = self._by_bare_name.get(caseless_name(bare), [])
        files = self._closest(alike, _as_path(cell), [path.stem for path in alike if _bare_name(path.name) == bare])
        return Match(files, names == [bare])  # an id without an extension names a slide of any format

    def _closest(self, paths: list[PurePosixPath], named: PurePosixPath, stems: list[str]) -> list[str]:
        """Returns the paths that agree best with the cell's folders, letter case and format."""
        paths = [path for path in paths if self._is_flat or _may_be_one_folder(path, named)]
        paths = [path for path in paths if path.stem in stems] or paths
        paths = [path for path in paths if path == named] or [p for p in paths if p.name == named.name] or paths
        if sorted(path.parent.name for path in paths) == list(CLAM_FOLDERS):
            paths = sorted(paths)[:1] if paths[0].parent.parent == paths[1].parent.parent else paths
        return sorted(path.as_posix() for path in paths)


def _is_of_embed(folder: Path) -> bool:
    return folder.name in CLAM_FOLDERS and buckets.is_file(folder.parent / EMBED_SETTINGS)


def _bag_files(root: Path) -> list[PurePosixPath]:
    if url_of(root):
        listed = (PurePosixPath(path.relative_to(root).as_posix()) for path in buckets.files_under(root, hidden=False))
        return [path for path in listed if _is_bag(path.name)]
    found, visited, entries = [], set(), 0
    for folder, folders, names in os.walk(root, followlinks=True):
        visited.add(Path(folder).resolve())
        folders[:] = sorted(each for each in folders if each[0] != "." and Path(folder, each).resolve() not in visited)
        if (entries := entries + len(names)) > MAX_FILES:
            raise InputError(f"--features: {root} holds more than {MAX_FILES:,} files, which is the limit.")
        within = PurePosixPath(Path(folder).relative_to(root).as_posix())
        found += [within / name for name in names if _is_bag(name)]
    return found


def _is_bag(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(BAG_SUFFIXES)


def _may_be_one_folder(path: PurePosixPath, named: PurePosixPath) -> bool:
    """Returns whether the folders agree. `site_a/1.svs` may be `1.h5` or `uni/site_a/1.h5`, but not `site_b/1.h5`."""
    return all(one == other for one, other in zip(_folders(path)[::-1], _folders(named)[::-1], strict=False))


def _folders(path: PurePosixPath) -> list[str]:
    return [caseless_name(part) for part in path.parts[:-1] if part not in CLAM_FOLDERS]


def _as_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))
