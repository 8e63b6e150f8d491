"""A slice is named after its file, as in `brain.nii.gz#axial-0012` or `cine.dcm#frame-0003`. They count from 1."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Each is at the position of the axis that crosses it: to the right, to the front, and upwards.
PLANES = ("sagittal", "coronal", "axial")
FRAME = "frame"  # a slice as its file stores it
SLICE_SUFFIX = re.compile(rf"(?<=[^/])#({'|'.join((*PLANES, FRAME))})-([0-9]{{1,9}})$", re.IGNORECASE)


@dataclass(frozen=True)
class Slice:
    plane: str
    number: int

    def __str__(self) -> str:
        """Returns the suffix of the file's name. Its zeros keep a file's slices in order when names are sorted."""
        return f"#{self.plane}-{self.number:04d}"


@dataclass(frozen=True)
class Slices:
    """All the slices of one file."""

    plane: str
    count: int

    def __iter__(self) -> Iterator[Slice]:
        return (Slice(self.plane, number) for number in range(1, self.count + 1))


def split_name(name: str) -> tuple[str, Slice | None]:
    if found := SLICE_SUFFIX.search(name):
        return name[: found.start()], Slice(found[1].lower(), int(found[2]))
    return name, None


def slice_of(path: Path) -> Slice | None:
    return split_name(path.name)[1]


def file_of(path: Path) -> Path:
    """Returns the file that holds an image, without any slice suffix."""
    name, slice_id = split_name(path.name)
    return path.parent / name if slice_id else path
