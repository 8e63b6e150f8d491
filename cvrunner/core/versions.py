"""Reports which software is installed."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from cvrunner.core.errors import InputError

VERSION = "0.1.0"


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Returns the version of each package that is installed. Ray, for one, may be absent under the inline executor."""
    versions = {}
    for name in packages:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def require(module: str, extra: str, purpose: str) -> None:
    """Refuses to go on without an optional module. `purpose` begins the message, as in "Reading DICOM"."""
    if not find_spec(module):
        raise InputError(f"{purpose} needs {module}. In cvrunner's folder, run: pip install '.[{extra}]'")
