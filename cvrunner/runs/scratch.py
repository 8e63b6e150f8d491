"""A run's working files. They must be on a local disk, and none is needed once the run is finished."""

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass

from filelock import FileLock, Timeout, lock_descriptor

from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.seals import SEAL, read_sealed, write_sealed
from cvrunner.core.store import Store


@dataclass(frozen=True)
class Scratch:
    store: Store

    @property
    def inputs(self) -> Store:
        """Decoded images, features and starting weights; removed when a command ends."""
        return self.store / "inputs"

    # One command at a time

    def lock(self) -> AbstractContextManager:
        """The system frees this lock when its process dies, so a dead driver blocks nothing."""
        try:
            # Waits a moment, because `status` holds the lock while it looks.
            return FileLock(self.store.path("lock"), preserve_lock_file=True).acquire(timeout=1)
        except Timeout:
            raise InputError(f"Another command is working in {self.store.root}. See `cvrunner status`.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.store.root}: {error.strerror}.") from None

    def is_locked(self) -> bool:
        """Needs no right to write."""
        if not self.store.exists("lock"):
            return False
        with self.store.path("lock").open("rb") as file:
            if sys.platform == "win32":
                return not lock_descriptor(file.fileno(), blocking=False)
            import fcntl

            try:
                # Shared, since a network file system grants an exclusive lock only to a writer.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            return False

    # Unfinished fits and searches

    def save_checkpoint(self, key: str, checkpoint: bytes) -> None:
        write_sealed(self.store / f"checkpoints/{key}", {"state.pt": checkpoint})

    def checkpoint(self, key: str) -> bytes | None:
        return read_sealed(self.store / f"checkpoints/{key}", "state.pt")

    def drop_checkpoint(self, key: str) -> None:
        (self.store / f"checkpoints/{key}").clear()

    def save_search_scores(self, key: str, scores: list) -> None:
        self.store.write(f"searches/{key}.json", as_json(scores))

    def search_scores(self, key: str) -> list | None:
        return from_json(self.store.read(f"searches/{key}.json"))

    def drop_search_scores(self, key: str) -> None:
        self.store.remove(f"searches/{key}.json")

    def has_started(self, key: str) -> bool:
        return self.store.exists(f"checkpoints/{key}/{SEAL}") or self.store.exists(f"searches/{key}.json")
