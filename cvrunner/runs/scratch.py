"""Keeps a run's working files, none of which is needed once it is finished.

Of a run in a bucket, only the checkpoints and the searches' scores leave this machine.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cvrunner.core.formats import as_json, from_json
from cvrunner.core.locks import hold_folder, is_folder_held
from cvrunner.core.store import CHECKSUM_FILE, Store, read_verified, write_with_checksums


@dataclass(frozen=True)
class Scratch:
    store: Store
    leased: Path  # the folder whose lease covers it in a bucket, which for a benchmark's target is the benchmark's

    @property
    def local_folder(self) -> Path:
        """This folder holds the caches that outlast a command, such as embeddings."""
        return self.store.local.path()

    @property
    def inputs(self) -> Store:
        """This store holds decoded images, features and starting weights, and is emptied when a command ends."""
        return self.store.local / "inputs"

    # One command at a time

    def lock(self) -> AbstractContextManager:
        return hold_folder(self.store.root, self.store.local.path("lock"), "See `cvrunner status`.", self.leased)

    def is_locked(self) -> bool:
        return is_folder_held(self.leased, self.store.local.path("lock"))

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

    # What the report was last written from

    def save_report_state(self, state: list) -> None:
        self.store.local.write("report.json", as_json({"report_state": state}))

    def report_state(self) -> list | None:
        return (from_json(self.store.local.read("report.json")) or {}).get("report_state")
