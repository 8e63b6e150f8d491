"""What DICOM and NIfTI share: a file may hold many slices, and says itself how to show them.

A slice is named after its file, as in `brain.nii.gz#axial-0012` or `cine.dcm#frame-0003`. They count from 1.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import permutations
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.sources.interface import RawImage, Source, UnreadableError
from cvrunner.sources.scaling import IntensityScale

# Each is at the position of the axis that crosses it: to the right, to the front, and upwards.
PLANES = ("sagittal", "coronal", "axial")
FRAME = "frame"  # a slice as its file stores it
SLICE_SUFFIX = re.compile(rf"(?<=[^/])#({'|'.join((*PLANES, FRAME))})-([0-9]{{1,9}})$", re.IGNORECASE)
# A series' number and, where two in a folder share it, the start of a hash of its uid
SERIES_SUFFIX = re.compile(r"(?<=.)#series-([0-9]{1,12}(?:-[0-9a-f]{8})?)$", re.IGNORECASE)
MAX_VALUES = 1_000_000_000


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


def split_series(name: str) -> tuple[str, str]:
    """Returns a folder's name, and the suffix that chooses one of its series, as in `#series-3`, or else ""."""
    found = SERIES_SUFFIX.search(name)
    return (name[: found.start()], f"#series-{re.sub('^0+(?=[0-9])', '', found[1].lower())}") if found else (name, "")


def stored_path(path: Path) -> Path:
    """Returns the file or the folder on the disk, without the suffix of any slice or series."""
    file = file_of(path)
    name, series = split_series(file.name)
    return file.parent / name if series else file


LoadedScan = Callable[[Slice | None], RawImage]  # a file in memory; None asks for its only image


class ScanSource(Source):
    """A source whose files may hold many slices. Its methods are called within `reading_errors`."""

    @abstractmethod
    def require_library(self) -> None: ...

    @abstractmethod
    def slices(self, path: Path, plane: str | None) -> Slices | None:
        """Returns the file's slices from its header alone, or None for a file that is one image."""

    @abstractmethod
    def load(self, path: Path) -> LoadedScan: ...

    def picture(self, path: Path) -> Image.Image:
        with self.reading_errors(path):
            return IntensityScale().picture(self.load(path)(None))

    @contextmanager
    def reading_errors(self, path: Path) -> Iterator[None]:
        """Turns any failure into an InputError. A library's own words are dropped, since they may quote the header."""
        try:
            yield
        except InputError:
            raise
        except UnreadableError as error:
            raise InputError(f"{path}: {error}") from None
        except MemoryError:
            raise InputError(f"{path}: there is not enough memory to read it") from None
        except Exception as error:  # the decoders raise many types on damaged files
            cause = getattr(error, "strerror", None) or f"it is damaged, cut short or not {self.name}"
            raise InputError(f"{path}: {cause}") from None


def check_voxel_limit(*shape: int) -> None:
    if min(shape) < 1:
        raise UnreadableError("it holds no image")
    if prod(shape) > MAX_VALUES:
        raise UnreadableError(f"it has {prod(shape):,} values, and the limit is {MAX_VALUES:,}")


def slice_index(slice_id: Slice, count: int) -> int:
    """Returns the slice's index from 0, and refuses one that the file lacks."""
    if not 1 <= slice_id.number <= count:
        raise UnreadableError(f"it has no slice {slice_id}; they run from 1 to {count}")
    return slice_id.number - 1


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the least and the greatest finite value, or (inf, -inf) if there is none."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (np.inf, -np.inf)


@dataclass(frozen=True)
class Geometry:
    """Cuts a volume into slices as a radiologist sees them, however its file orders the axes.

    An oblique volume is cut along its own nearest axes, so no value is interpolated.
    """

    shape: tuple[int, ...]
    steps: np.ndarray  # column i is one step along axis i, in millimetres to the right, to the front and upwards

    def __post_init__(self) -> None:
        if not np.isfinite(self.steps).all() or np.linalg.matrix_rank(self.steps) < 3:
            raise UnreadableError("its orientation is damaged")

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.steps, axis=0)

    @property
    def axes(self) -> tuple[int, ...]:
        """Returns the array's axis that crosses each of PLANES."""
        cosines = np.abs(self.steps / self.spacing)
        return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum())

    def slices(self, plane: str | None) -> Slices:
        """Returns the slices in this plane, which is axial by default. A volume one voxel thick has only its own."""
        counts = {name: self.shape[axis] for name, axis in zip(PLANES, self.axes, strict=True)}
        only_plane = next((name for name in reversed(PLANES) if counts[name] == 1), None)
        if only_plane and plane not in (None, only_plane):
            raise UnreadableError(f"it is one {only_plane} slice, but `orientation` is {plane}")
        plane = plane or only_plane or "axial"
        return Slices(plane, counts[plane])

    def cut(self, voxels: np.ndarray, slice_id: Slice) -> tuple[np.ndarray, float]:
        """Returns a (height, width, colours) slice of (x, y, z, colours) voxels, and its pixels' aspect ratio."""
        axes, across = self.axes, PLANES.index(slice_id.plane)
        backwards = tuple(np.flatnonzero(self.steps[range(3), axes] < 0).tolist())
        standard = np.moveaxis(np.flip(voxels.transpose(*axes, 3), backwards), across, 0)
        width, height = np.delete(self.spacing[list(axes)], across)
        # The head or the front is at the top, and the patient's right or front is on the left.
        return standard[slice_index(slice_id, len(standard)), ::-1, ::-1].swapaxes(0, 1), height / width
