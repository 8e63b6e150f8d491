"""Hashes a user's object together with all the user's code that it can reach.

It reads bytecode and not files, because a notebook has no file, and a file may have been edited since it was imported.
"""

import dis
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def code_fingerprint(value: object) -> tuple[str, frozenset[str]]:
    """Returns the hash, after the version of Python that it depends on, and the names of the user's modules."""
    walk = _Walk(type(value).__module__.partition(".")[0])
    return f"{PYTHON}-{fingerprint(walk.describe(value))}", frozenset(walk.modules)


@cache
def _is_library(name: str) -> bool:
    if name.partition(".")[0] in (*sys.stdlib_module_names, "cvrunner"):
        return True
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    file = getattr(sys.modules.get(name), "__file__", None)
    return bool(file) and any(Path(str(file)).is_relative_to(folder) for folder in folders)


class _Walk:
    """A walk describes the user's own code by its content, and a library's by its name."""

    def __init__(self, own_package: str) -> None:
        self.modules: set[str] = set()
        self._own_package = own_package
        self._seen: dict[int, tuple[int, object]] = {}  # it holds each object, so that no id is used again

    def describe(self, value: Any) -> Any:
        """Returns JSON-like values that change whenever `value` may behave differently."""
        match value:
            case None | bool() | int() | float() | complex() | str():
                return repr(value)
            case bytes():
                return bytes_fingerprint(value)
            case tuple():
                return list(map(self.describe, value))
            case set() | frozenset():
                return sorted(fingerprint(self.describe(each)) for each in value)
            case CodeType():
                return self.describe((value.co_code, value.co_consts, value.co_names, value.co_exceptiontable))
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self.describe(self._parts(value))

    def _parts(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(value)
            case dict():
                return tuple(value.items())
            case ModuleType():
                return _namespace(value) if self._is_own(value.__name__) else value.__name__
            case type() | FunctionType() if not self._is_own(value.__module__ or "builtins"):
                return value.__module__, value.__qualname__
            case type():
                return value.__bases__, _namespace(value)
            case FunctionType():
                cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
                return value.__code__, value.__defaults__, value.__kwdefaults__, cells, tuple(_globals_of(value))
            case property():
                return value.fget, value.fset
        if wrapped := getattr(value, "__wrapped__", None):  # as a static method or a cached function has
            return wrapped
        if hasattr(value, "detach"):  # a tensor's pickle holds its address
            return tuple(value.shape), value.detach().cpu().double().numpy().tobytes()
        with suppress(Exception):  # each type refuses in its own way
            parts = value.__reduce_ex__(4)
            return parts if isinstance(parts, str) else tuple(tuple(p) if isinstance(p, Iterator) else p for p in parts)
        return type(value), getattr(value, "__dict__", None)

    def _is_own(self, module: str) -> bool:
        if is_own := module.partition(".")[0] == self._own_package or not _is_library(module):
            self.modules.add(module)
        return is_own


def _namespace(owner: object) -> tuple:
    """Returns a module's or a class's members, without Python's own records of it."""
    members = sorted(vars(owner).items())
    return tuple(
        each for each in members if not each[0].startswith(("__", "_abc")) or isinstance(each[1], FunctionType)
    )


def _globals_of(function: FunctionType) -> Iterator[Any]:
    """Yields the global values that a function reads, and the modules that it imports."""
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield function.__globals__.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = (each.argval for each in steps[position - 2 : position])
                with suppress(ImportError):
                    module = import_module("." * level + step.argval, function.__globals__.get("__package__"))
                    yield __import__(module.__name__, fromlist=members or ["__name__"])
