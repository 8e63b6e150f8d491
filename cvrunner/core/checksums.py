"""Writes a folder of files with their checksums, so that a file which is incomplete or changed is never read."""

from collections.abc import Mapping

from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.store import Store

CHECKSUM_FILE = "seal.json"


def write_with_checksums(folder: Store, files: Mapping[str, bytes]) -> None:
    """Writes the files, and last of all the list of their hashes."""
    folder.write_all(files)
    folder.write(CHECKSUM_FILE, as_json({name: bytes_fingerprint(content) for name, content in files.items()}))


def is_intact(folder: Store, *names: str) -> bool:
    """Returns whether these files are as they were written."""
    checksums = from_json(folder.read(CHECKSUM_FILE)) or {}
    return all(name in checksums and folder.fingerprint(name) == checksums[name] for name in names)


def read_verified(folder: Store, name: str) -> bytes | None:
    """Returns the file's content, or None unless it is as it was written."""
    content, checksums = folder.read(name), from_json(folder.read(CHECKSUM_FILE)) or {}
    return content if content is not None and bytes_fingerprint(content) == checksums.get(name) else None
