"""Short hashes that identify values and files by their content."""

import hashlib
import json
from pathlib import Path
from typing import Any

LENGTH = 20
ANY_FINGERPRINT = f"[0-9a-f]{{{LENGTH}}}"  # as a regular expression


def fingerprint(*content: object) -> str:
    """Returns a hash of JSON-like values, which changes whenever they do."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:LENGTH]


def bytes_fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:LENGTH]


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return stream_fingerprint(file)


def stream_fingerprint(file: Any) -> str:
    """Returns the hash of an open binary file, read from its start."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]
