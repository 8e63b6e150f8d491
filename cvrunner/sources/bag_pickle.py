"""Loads a .pt file of tensors or of NumPy arrays, without running any code that it names."""

from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any
from zipfile import is_zipfile

import numpy as np

# A pickled array calls these. NumPy 1 has `core` where NumPy 2 has `_core`, and an empty array calls `bytes`.
NUMPY_GLOBALS = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *("numpy.ndarray", "numpy.dtype", "builtins.bytes"),
)
# torch has one list of safe globals for the whole process, and bags are read in threads.
_SAFE_GLOBALS = Lock()


@dataclass(init=False)
class _Call:
    """It records a pickle's call to NumPy, and does not make it.

    NumPy's own functions are not safe to allow, because they can take a file's bytes for pointers to objects.
    """

    arguments: tuple
    state: tuple = ()

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state


def load_pt(path: Path) -> Any:
    """Returns the file's tensor or array, or its dictionary of those."""
    import torch
    from torch import serialization

    with _SAFE_GLOBALS:
        of_caller = serialization.get_safe_globals()  # these may have the same names
        serialization.clear_safe_globals()
        try:
            with serialization.safe_globals([(_Call, name) for name in NUMPY_GLOBALS]):
                content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
        finally:
            serialization.add_safe_globals(of_caller)
    return {name: _built(value) for name, value in content.items()} if isinstance(content, dict) else _built(content)


def _built(value: Any) -> Any:
    """Returns the array that a call would have made, and any other value as it is."""
    match value:
        case _Call(state=(_, shape, _Call(arguments=(code, *_), state=(_, byte_order, *_)), is_fortran, content)):
            dtype = np.dtype(code).newbyteorder(byte_order)
            if not isinstance(content, bytes) or dtype.kind not in "fiub":
                return np.zeros(shape if 0 in shape else (1,), dtype)  # which is refused if it is the features
            return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")
    return value
