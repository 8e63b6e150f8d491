"""What DICOM and NIfTI share: a file may hold many slices, and says itself how to show them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.sources.interface import Source, Values
from cvrunner.sources.raster import Unreadable
from cvrunner.sources.scaling import Scale
from cvrunner.sources.slice_names import Slice, Slices

MAX_VALUES = 1_000_000_000

Scan = Callable[[Slice | None], Values]  # a file in memory; None asks for its only image


class Scans(Source):
    """A source whose files may hold many slices. Its methods are called within `naming`."""

    @abstractmethod
    def require_library(self) -> None: ...

    @abstractmethod
    def slices(self, path: Path, plane: str | None) -> Slices | None:
        """Returns the file's slices from its header alone, or None for a file that is one image."""

    @abstractmethod
    def load(self, path: Path) -> Scan: ...

    def picture(self, path: Path) -> Image.Image:
        with self.naming(path):
            return Scale().picture(self.load(path)(None))

    @contextmanager
    def naming(self, path: Path) -> Iterator[None]:
        """Turns any failure into an InputError. A library's own words are dropped, since they may quote the header."""
        try:
            yield
        except InputError:
            raise
        except Unreadable as error:
            raise InputError(f"{path}: {error}") from None
        except MemoryError:
            raise InputError(f"{path}: there is not enough memory to read it") from None
        except Exception as error:  # the decoders raise many types on damaged files
            cause = getattr(error, "strerror", None) or f"it is damaged, cut short or not {self.name}"
            raise InputError(f"{path}: {cause}") from None


def require_few_values(*shape: int) -> None:
    if min(shape) < 1:
        raise Unreadable("it holds no image")
    if prod(shape) > MAX_VALUES:
        raise Unreadable(f"it has {prod(shape):,} values, and the limit is {MAX_VALUES:,}")


def position(slice_id: Slice, count: int) -> int:
    """Returns the slice's index from 0, and refuses one that the file lacks."""
    if not 1 <= slice_id.number <= count:
        raise Unreadable(f"it has no slice {slice_id}; they run from 1 to {count}")
    return slice_id.number - 1


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the least and the greatest finite value, or (inf, -inf) if there is none."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (np.inf, -np.inf)
