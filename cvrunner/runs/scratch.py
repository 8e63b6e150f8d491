"""Keeps a run's working files. They must be on a local disk, and none is needed once the run is finished."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from cvrunner.core.formats import as_json, from_json
from cvrunner.core.locks import hold_folder, is_held
from cvrunner.core.store import CHECKSUM_FILE, Store, read_verified, write_with_checksums


@dataclass(frozen=True)
class Scratch:
    store: Store

    @property
    def inputs(self) -> Store:
        """This store holds decoded images, features and starting weights, and is emptied when a command ends."""
        return self.store / "inputs"

    # One command at a time

    def lock(self) -> AbstractContextManager:
        return hold_folder(self.store.root, self.store.path("lock"), "See `cvrunner status`.")

    def is_locked(self) -> bool:
        return is_held(self.store.path("lock"))

    # Unfinished fits and searches

    def save_checkpoint(self, key: str, checkpoint: bytes) -> None:
        write_with_checksums(self.store / f"checkpoints/{key}", {"state.pt": checkpoint})

    def checkpoint(self, key: str) -> bytes | None:
        return read_verified(self.store / f"checkpoints/{key}", "state.pt")

    def drop_checkpoint(self, key: str) -> None:
        (self.store / f"checkpoints/{key}").clear()

    def save_search_scores(self, key: str, scores: list) -> None:
        self.store.write(f"searches/{key}.json", as_json(scores))

    def search_scores(self, key: str) -> list | None:
        return from_json(self.store.read(f"searches/{key}.json"))

    def drop_search_scores(self, key: str) -> None:
        self.store.remove(f"searches/{key}.json")

    def has_started(self, key: str) -> bool:
        return self.store.exists(f"checkpoints/{key}/{CHECKSUM_FILE}") or self.store.exists(f"searches/{key}.json")
