"""Which software is installed."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

VERSION = "0.1.0"


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Leaves out a package that is absent, as Ray may be under the inline executor."""
    versions = {}
    for name in packages:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
