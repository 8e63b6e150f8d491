"""Folders of files that count only when they are whole."""

from collections.abc import Mapping

from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.store import Store

CHECKSUM_FILE = "seal.json"


def write_with_checksums(folder: Store, files: Mapping[str, bytes]) -> None:
    """The seal lists each file's hash, and is written last."""
    folder.write_all(files)
    folder.write(CHECKSUM_FILE, as_json({name: bytes_fingerprint(content) for name, content in files.items()}))


def is_intact(folder: Store, *names: str) -> bool:
    """Whether these files are as they were written."""
    seal = from_json(folder.read(CHECKSUM_FILE)) or {}
    return all(name in seal and folder.fingerprint(name) == seal[name] for name in names)


def read_verified(folder: Store, name: str) -> bytes | None:
    """None unless the file is as it was written."""
    content, seal = folder.read(name), from_json(folder.read(CHECKSUM_FILE)) or {}
    return content if content is not None and bytes_fingerprint(content) == seal.get(name) else None
