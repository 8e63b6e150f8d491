"""Copies the driver's files to each node that needs them, once, so that no shared file system is needed."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from cvrunner.cluster.node import Node, SharedFile
from cvrunner.cluster.node_info import node_cache_root

CHUNK_BYTES = 16 << 20


class FileServer:
    """An actor on the driver's node that serves files in chunks, so that any file fits a small object store."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, path: Path, offset: int) -> bytes:
        with (self._root / path.name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)


def node_cache(node: str, run: str) -> Path:
    """Returns the folder that holds one node's copies of one run's files."""
    return node_cache_root() / f"cvrunner-{node[:16]}-{run}"


def clear_node_cache(node: str, run: str) -> None:
    shutil.rmtree(node_cache(node, run), ignore_errors=True)


@dataclass
class RemoteNode(Node):
    """A node other than the driver's, which fetches each shared file into its cache on first use."""

    cache: Path = field(kw_only=True)
    read: Callable[[Path, int], bytes] = field(kw_only=True)

    def file(self, shared: SharedFile) -> Path:
        self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy, partial = self.cache / shared.name, self.cache / f"{shared.name}.partial"
        with FileLock(self.cache / f"{shared.name}.lock"):
            if not copy.exists():
                with partial.open("wb") as file:
                    while chunk := self.read(shared.path, file.tell()):
                        file.write(chunk)
                partial.replace(copy)
                self.fetched.append(shared.name)
        return copy
