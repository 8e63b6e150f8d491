"""Finds a slide's file in a folder of features, from the id that a table gives it."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from cvrunner.core.errors import InputError
from cvrunner.core.paths import caseless_name
from cvrunner.core.phrases import counted

BAG_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
# Only these count as an extension, since ids hold dots.
EXTENSIONS = re.compile(
    r"(\.(svs|ndpi|mrxs|scn|vms|vmu|bif|czi|vsi|qptiff|svslide|sdpc|isyntax|(ome\.)?tiff?|dcm|nii(\.gz)?|png|jpe?g|bmp))?"
    rf"({'|'.join(map(re.escape, BAG_SUFFIXES))})?$",
    re.IGNORECASE,
)
# CLAM writes each slide into both. Only the first has coordinates.
CLAM_FOLDERS = ("h5_files", "pt_files")
MAX_FILES = 2_000_000


def slide_name(text: str) -> str:
    """Returns a table's cell or a path without its folders, and without the extension of a slide or a bag."""
    return EXTENSIONS.sub("", _as_path(text).name, count=1)


class BagFolder:
    """A folder of bags at any depth, whose names may differ from the table's in case, accents and kind of slash."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"--features: there is no folder {root}.")
        self.root, self._by_slide = root, defaultdict(list)
        for path in _bag_files(root):
            self._by_slide[caseless_name(slide_name(path.name))].append(path)
        if not self._by_slide:
            raise InputError(f"--features: {root} holds no .h5, .pt or .npy file. `cvrunner embed` makes them.")
        self._is_flat = len({tuple(_folders(path)) for paths in self._by_slide.values() for path in paths}) == 1

    def find(self, cell: str) -> list[str]:
        """Returns each file that the cell may mean, as a path under the root."""
        named, slide = _as_path(cell), slide_name(cell)
        paths = self._by_slide.get(caseless_name(slide), [])
        paths = [path for path in paths if self._is_flat or _may_be_one_folder(path, named)]
        paths = [path for path in paths if slide_name(path.name) == slide] or paths
        paths = [path for path in paths if path == named] or [p for p in paths if p.name == named.name] or paths
        if sorted(path.parent.name for path in paths) == list(CLAM_FOLDERS):
            paths = sorted(paths)[:1] if paths[0].parent.parent == paths[1].parent.parent else paths
        return sorted(path.as_posix() for path in paths)

    def example(self) -> str:
        """Describes what the folder holds, for a message."""
        first = min(min(paths) for paths in self._by_slide.values())
        return f"{counted(len(self._by_slide), 'slide')}, such as {first}"


def _bag_files(root: Path) -> list[PurePosixPath]:
    found, visited, entries = [], set(), 0
    for folder, folders, names in os.walk(root, followlinks=True):
        visited.add(Path(folder).resolve())
        folders[:] = sorted(each for each in folders if each[0] != "." and Path(folder, each).resolve() not in visited)
        if (entries := entries + len(names)) > MAX_FILES:
            raise InputError(f"--features: {root} holds more than {MAX_FILES:,} files, which is the limit.")
        within = PurePosixPath(Path(folder).relative_to(root).as_posix())
        found += [within / name for name in names if name[0] != "." and name.lower().endswith(BAG_SUFFIXES)]
    return found


def _may_be_one_folder(path: PurePosixPath, named: PurePosixPath) -> bool:
    """Returns whether the folders agree. `site_a/1.svs` may be `1.h5` or `uni/site_a/1.h5`, but not `site_b/1.h5`."""
    return all(one == other for one, other in zip(_folders(path)[::-1], _folders(named)[::-1], strict=False))


def _folders(path: PurePosixPath) -> list[str]:
    return [caseless_name(part) for part in path.parts[:-1] if part not in CLAM_FOLDERS]


def _as_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))
