"""Reads one bag as CLAM, TRIDENT, STAMP or slideflow wrote it. No code in a file is ever run.

A *bag* is a slide's file of features. It has a row for each of the slide's tiles, which are its *instances*.
"""

import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.versions import require
from cvrunner.sources.bag_pickle import load_pt

FEATURE_NAMES = ("features", "feats")
MAX_WIDTH, MAX_VALUES = 32_768, 1 << 30
TOO_LARGE = "the bag does not fit in the memory that is free; use a machine with more, or cut fewer tiles"
# STAMP's older files have no `unit`, and count the pixels of tiles of this size.
OLDER_STAMP_PIXELS, OLDER_STAMP_MICRONS = 224, 256


@dataclass(frozen=True)
class TileCoordinates:
    """Where a bag's instances lie on their slide."""

    corners: np.ndarray  # (instances, 2): x and y of each tile's top left
    side: float
    unit: Literal["pixels", "µm"]  # pixels are those of the slide's finest level
    slide_size: tuple[int, int] | None = None  # in those pixels, if the file states it
    mpp: float | None = None  # the microns of such a pixel, if that is known

    @property
    def microns(self) -> float | None:
        """One unit is so long, if that is known."""
        return 1 if self.unit == "µm" else self.mpp


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


def require_reader(path: Path) -> None:
    if is_hdf5(path):
        require("h5py", "features", "Reading .h5 features")


@contextmanager
def memory_errors(path: Path) -> Iterator[None]:
    """Turns a failure to get memory into an InputError that names the bag."""
    try:
        yield
    except (MemoryError, OSError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        raise InputError(f"{path}: {TOO_LARGE}") from None


def read_bag(path: Path) -> np.ndarray:
    """Returns the (instances, width) features, as float16 where that loses nothing and else as float32.

    Any failure is an InputError that begins with the path.
    """
    with _opened(path) as content:
        stored = _features_in(content)
        shape = _shape_of(stored)
        # The system may grant more than it has, and then end the process without a word.
        if math.prod(shape) * stored.dtype.itemsize > psutil.virtual_memory().available:
            raise MemoryError
        values = _as_array(stored).reshape(shape)
        if values.dtype == np.float16:
            return np.ascontiguousarray(values)
        with np.errstate(over="ignore"):  # what overflows is then named as not finite
            values = np.ascontiguousarray(values, np.float32)
            is_half = all(np.array_equal(part.astype(np.float16), part) for part in (values[0], values))
        return values.astype(np.float16) if is_half else values


def read_attributes(path: Path) -> dict[str, Any]:
    """Returns the attributes of an .h5 file, of its features and of its coordinates. Other formats have none."""
    if not is_hdf5(path):
        return {}
    with _opened(path) as content:
        return _attributes(content)


def read_coordinates(path: Path, instances: int) -> TileCoordinates | None:
    """Returns the coordinates of the bag's tiles, or None for a file without any and for a pooled slide."""
    index = path.with_suffix(".index.npz")
    with _opened(path) as content:
        if hasattr(content, "keys") and "coords" in content:
            if instances == 1 and tuple(content["coords"].shape) != (1, 2):
                return None  # TRIDENT keeps all the tiles' coordinates beside their pooled vector
            return _in_their_unit(_coordinates(content["coords"], instances), _attributes(content), "feats" in content)
        if index.is_file():
            with np.load(index) as archive:
                centres = _coordinates(archive["arr_0"], instances)  # slideflow's
            return TileCoordinates(centres - _step(centres) / 2, _step(centres), "pixels")
    return None


def _in_their_unit(corners: np.ndarray, stated: dict[str, Any], has_stamps_name: bool) -> TileCoordinates:
    if "tile_size_um" in stated or stated.get("unit") == "um":
        side = stated.get("tile_size_um") or stated.get("tile_size") or _step(corners)
        return TileCoordinates(corners, float(side), "µm")
    # Other tools have taken up the name `feats`, and count in pixels.
    is_on_grid = len(corners) > 1 and not ((corners - corners[0]) % OLDER_STAMP_PIXELS).any()
    if has_stamps_name and (is_on_grid or "extractor" in stated):
        side = OLDER_STAMP_PIXELS if is_on_grid or len(corners) == 1 else _step(corners)
        microns = OLDER_STAMP_MICRONS / OLDER_STAMP_PIXELS
        return TileCoordinates(corners * microns, side * microns, "µm")
    size = (stated.get("level0_width"), stated.get("level0_height"))
    slide_size = (int(size[0]), int(size[1])) if size[0] and size[1] else None
    side = float(stated.get("patch_size_level0") or _step(corners))
    return TileCoordinates(corners, side, "pixels", slide_size, stated.get("level0_mpp"))


def _attributes(content: Any) -> dict[str, Any]:
    """Returns those attributes that are a text or a number."""
    owners = [content, *(content[name] for name in (*FEATURE_NAMES, "coords") if name in content)]
    found = {name: np.asarray(value) for each in owners for name, value in getattr(each, "attrs", {}).items()}
    values = {name: value.item() for name, value in found.items() if value.size == 1}
    return {name: each.decode(errors="replace") if isinstance(each, bytes) else each for name, each in values.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Opens a file as an array, or as arrays by name. Where the format allows it, their values are not yet read."""
    require_reader(path)
    try:
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if is_hdf5(path):
            import h5py

            # Network disks often cannot lock.
            with h5py.File(path, "r", locking=False) as file:
                yield file
        elif path.suffix.lower() == ".npy":
            yield np.lib.format.open_memmap(path, "r")
        else:
            yield load_pt(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except pickle.UnpicklingError:
        raise InputError(f"{path}: it is damaged, or holds Python objects other than tensors and arrays") from None
    except Exception as error:  # each library has its own types
        if _is_out_of_memory(error):
            raise InputError(f"{path}: {TOO_LARGE}") from None
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path}: it cannot be read as {path.suffix} ({cause[:120]})") from None


def _is_out_of_memory(error: Exception) -> bool:
    # torch and mmap have no type for it, but quote the system's words.
    return isinstance(error, MemoryError) or "allocate memory" in str(error)


def _features_in(content: Any) -> Any:
    if not hasattr(content, "keys"):
        return content
    for name in FEATURE_NAMES:
        if name in content:
            return content[name]
    raise InputError(f"it has neither `features` nor `feats`, but only: {truncated_list(content.keys()) or 'nothing'}")


def _shape_of(stored: Any) -> tuple[int, int]:
    if not hasattr(stored, "shape"):
        raise InputError(f"it holds a {type(stored).__name__}, not an array")
    shape = tuple(stored.shape or ())
    if 0 in shape:
        raise InputError("the bag is empty")
    if not shape or math.prod(shape[:-2]) > 1:
        raise InputError(f"its shape is {shape}, not (instances, features) or (features,)")
    if shape[-1] > MAX_WIDTH or math.prod(shape) > MAX_VALUES:
        raise InputError(f"its shape is {shape}; the limits are {MAX_WIDTH:,} features and {MAX_VALUES:,} values")
    return math.prod(shape[:-1]), shape[-1]


def _as_array(stored: Any) -> np.ndarray:
    """Returns a copy of the values, which outlives the file."""
    if hasattr(stored, "detach"):
        import torch

        stored = (stored.float() if stored.dtype == torch.bfloat16 else stored).detach().numpy()
    if stored.dtype.kind not in "fiub":
        raise InputError(f"its values are of the type {stored.dtype}, not real numbers")
    return np.array(stored) if isinstance(stored, np.ndarray) else stored[()]


def _coordinates(stored: Any, instances: int) -> np.ndarray:
    if tuple(stored.shape) != (instances, 2):
        raise InputError(f"it has {counted(instances, 'instance')}, but coordinates of the shape {tuple(stored.shape)}")
    if not np.isfinite(coordinates := _as_array(stored).astype(np.float64)).all():
        raise InputError("its coordinates are not finite")
    return coordinates


def _step(coordinates: np.ndarray) -> float:
    """Returns the commonest distance between neighbours in a row or a column.

    Each piece of tissue may have a grid of its own.
    """
    steps = []
    for along, across in (coordinates.T, coordinates.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    sizes, counts = np.unique([step for step in np.concatenate(steps).round(3) if step > 0], return_counts=True)
    if len(sizes):
        return float(sizes[counts.argmax()])
    return max(float(np.ptp(coordinates, axis=0).max()) / len(coordinates), 1.0)
