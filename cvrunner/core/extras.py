"""The libraries that only some users need."""

from importlib.util import find_spec

from cvrunner.core.errors import InputError


def require(module: str, extra: str, purpose: str) -> None:
    """`purpose` begins a sentence, as in "Reading DICOM"."""
    if not find_spec(module):
        raise InputError(f"{purpose} needs {module}. In cvrunner's folder, run: pip install '.[{extra}]'")
