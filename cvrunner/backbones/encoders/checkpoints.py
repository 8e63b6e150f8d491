"""Reads the tensors of a weights file, and runs nothing that it names."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from cvrunner.core.errors import InputError

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pth.tar")
# torch cannot list the names in a file of its format before 1.6. These are what scripts then saved beside weights.
USUAL_NAMES = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace"),
]
DEEPEST = 6  # of dictionaries within dictionaries
GIT_POINTER = b"version https://git-lfs"


class Ignored:
    """Stands in for each class or function that a file names, such as that of a score or of a script's settings."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class PlainDictionary:
    """Stands in for a kind of dictionary, since torch fills only the plain kinds."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def tensors_in(file: Path) -> dict[str, Tensor]:
    """By their whole path, as in `teacher.backbone.norm.weight`."""
    with file.open("rb") as opened:
        if opened.read(len(GIT_POINTER)) == GIT_POINTER:
            raise InputError(f"{file.name} is a pointer of Git LFS, not weights. Run `git lfs pull` in its folder.")
    content = load_file(file) if file.suffix.lower() == ".safetensors" else _unpickled(file)
    # torch.compile adds this name, around a whole network or around each block.
    tensors = {path.replace("_orig_mod.", ""): tensor for path, tensor in _walk(content, ())}
    if not tensors:
        raise InputError(
            f"{file.name} holds no dictionary of weights. A whole pickled network would run code, so save it again "
            "with torch.save(network.state_dict(), FILE)."
        )
    return tensors


def _unpickled(file: Path) -> object:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else USUAL_NAMES
    stand_ins: list[Any] = [(PlainDictionary if name.lower().endswith("dict") else Ignored, name) for name in names]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file.name} is damaged, or cannot be read without running code. If you trust it, load it yourself and "
            "save only the weights, with torch.save(network.state_dict(), FILE)."
        ) from None


def _walk(content: object, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and path:
        yield ".".join(path), content.detach()
    elif isinstance(content, dict) and len(path) < DEEPEST:
        for key, value in content.items():
            yield from _walk(value, (*path, str(key)))
