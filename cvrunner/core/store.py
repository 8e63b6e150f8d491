"""A folder that cvrunner writes to. No other code replaces or deletes a file in a user's folders.

A file may be replaced or deleted only if cvrunner can show that it wrote it: the folder's ledger lists its name with
the hash of its content, or the folder's owner recognises it by its name and first bytes.
"""

import json
import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint, stream_fingerprint
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.phrases import truncated_list

LEDGER = ".cvrunner-files"
LEDGER_HEADING = b"# The files that cvrunner wrote here, and may therefore replace. It leaves all others alone."
ANY_CONTENT = "*"
FIRST_BYTES = 64
CHECKSUM_FILE = "seal.json"
UNFINISHED_WRITE = re.compile(r"(.*/)?\.[0-9a-f]{12}\.cvrunner-partial")

Entry = tuple[str, str]  # a file's name, and the fingerprint of its content


@dataclass(frozen=True)
class Store:
    """A folder whose files are named by relative paths with forward slashes. `store / "report"` is a subfolder."""

    root: Path
    recognises: Callable[[str, bytes], bool] = lambda name, first_bytes: False
    # What a release that kept no ledger wrote into a folder. It is asked only until the folder has one.
    inherited: Callable[[Path], Iterable[Entry]] = lambda root: ()
    prefix: str = ""

    def __truediv__(self, folder: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{folder}/")

    def path(self, name: str = "") -> Path:
        return self.root / self.prefix / name

    def exists(self, name: str = "") -> bool:
        return os.path.lexists(self.path(name))

    def read(self, name: str) -> bytes | None:
        try:
            return self.path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def fingerprint(self, name: str) -> str | None:
        return file_fingerprint(self.path(name)) if self.path(name).is_file() else None

    def names(self) -> list[str]:
        """Returns the name of every file, whoever wrote it."""
        found = (Path(folder, name) for folder, _, names in os.walk(self.path()) for name in names)
        return sorted(path.relative_to(self.path()).as_posix() for path in found)

    def owned(self, names: Iterable[str]) -> list[str]:
        """Returns those of the files that exist and that cvrunner can show it wrote."""
        files = [name for name in names if self.path(name).is_file() and not self.path(name).is_symlink()]
        unknown = {name for name in files if not self._is_recognised(name)}
        listed = self._listed_contents() if unknown else {}
        return [name for name in files if name not in unknown or self._is_listed(name, listed)]

    def changed(self, names: Iterable[str]) -> list[str]:
        """Returns those of the files that cvrunner wrote, but that have other content now."""
        listed = self._listed_contents()
        written = (name for name in names if self.prefix + name in listed and self.path(name).is_file())
        return [name for name in written if not self._is_listed(name, listed)]

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses if writing these files would harm one that cvrunner did not write. Call it before any work."""
        names = list(names)
        existing = [name for name in names if self.exists(name)]
        in_the_way = {self.path(name) for name in set(existing) - set(self.owned(existing))}
        folders = {folder for name in names for folder in self.path(name).parents}
        in_the_way |= {folder for folder in folders if os.path.lexists(folder) and not folder.is_dir()}
        if self._ledger_is_foreign():
            in_the_way.add(self.root / LEDGER)
        if in_the_way:
            raise InputError(
                "cvrunner would overwrite what it did not write, or what was changed since: "
                f"{truncated_list(sorted(in_the_way))}. Move that away, or choose another --out."
            )

    def write(self, name: str, content: bytes) -> None:
        """Writes a file atomically, so that a crash leaves either the old content or the new."""
        self.require_free([name])
        if not self.recognises(self.prefix + name, content[:FIRST_BYTES]):
            # Listed first, so that after a crash both the old content and the new are known.
            self._list(name, bytes_fingerprint(content))
        with self._replacing(name) as file:
            file.write(content)

    def write_from(self, name: str, source: BinaryIO) -> None:
        """Copies an open file into the store atomically, for content too large to hold in memory."""
        self.require_free([name])
        self._list(name, stream_fingerprint(source))
        source.seek(0)
        with self._replacing(name) as file:
            shutil.copyfileobj(source, file)

    def write_all(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.write(name, content)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Opens a file that appears atomically when the block ends. The store must recognise it by its name."""
        assert self.recognises(self.prefix + name, b""), name
        self.require_free([name])
        with self._replacing(name) as file:
            yield file

    def reserve(self, name: str) -> Path:
        """Returns the path of a file that a library will write and change by itself, such as a database."""
        self.require_free([name])
        self._list(name, ANY_CONTENT)
        return self.path(name)

    def adopt(self, name: str) -> None:
        """Lists a file that the caller has shown to be cvrunner's in some other way."""
        self._list(name, file_fingerprint(self.path(name)))

    def move(self, name: str, target: str) -> None:
        """Renames a file that cvrunner wrote, and refuses any other."""
        self.require_free([name, target])
        self._list(target, file_fingerprint(self.path(name)))
        self.path(target).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).replace(self.path(target))
        self._remove_empty_folders(name)

    def remove(self, *names: str) -> None:
        """Deletes those of the files that cvrunner wrote, and the folders which that leaves empty."""
        for name in self.owned(names):
            self.path(name).unlink(missing_ok=True)
            self._remove_empty_folders(name)

    def remove_unfinished(self) -> None:
        """Deletes what a killed command was writing beside the ledger's files. Call it only under the folder's lock."""
        folders = {self.root, *((self.root / name).parent for name in self._listed_contents())}
        for path in (path for folder in folders for path in folder.glob(".*.cvrunner-partial")):
            if UNFINISHED_WRITE.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Deletes all that cvrunner wrote here."""
        self.remove(*self.names())
        with suppress(OSError):
            self.path().rmdir()

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(6)}.cvrunner-partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.path() / folder).rmdir()

    def _is_recognised(self, name: str) -> bool:
        with self.path(name).open("rb") as file:
            return bool(UNFINISHED_WRITE.fullmatch(name)) or self.recognises(self.prefix + name, file.read(FIRST_BYTES))

    def _is_listed(self, name: str, listed: Mapping[str, set[str]]) -> bool:
        contents = listed.get(self.prefix + name, set())
        return bool(contents) and (ANY_CONTENT in contents or self.fingerprint(name) in contents)

    def _ledger_is_foreign(self) -> bool:
        ledger = self.root / LEDGER
        if not ledger.is_file():
            return os.path.lexists(ledger)
        with ledger.open("rb") as file:
            return not LEDGER_HEADING.startswith(file.read(len(LEDGER_HEADING)))

    def _ledger_lines(self) -> list[bytes]:
        return (replace(self, prefix="").read(LEDGER) or b"").splitlines()[1:]

    def _listed_contents(self) -> dict[str, set[str]]:
        listed = defaultdict(set)
        for name, content in self._entries():
            listed[name].add(content)
        return listed

    def _entries(self) -> set[Entry]:
        if not (lines := self._ledger_lines()):
            return set(self.inherited(self.root))
        entries = set()
        for line in lines:
            with suppress(ValueError):  # a crash may have cut a line short
                name, content = json.loads(line)
                entries.add((name, content))
        return entries

    def _list(self, name: str, content: str) -> None:
        """Appends an entry to the ledger. The ledger only grows, so two commands can share a folder."""
        self.require_free([])
        entry, listed = (self.prefix + name, content), self._ledger_lines()
        entries = [entry] if listed else [*sorted(self.inherited(self.root)), entry]
        lines = [line for each in entries if (line := json.dumps(each).encode()) not in listed]
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / LEDGER).open("ab") as file:
            file.write(LEDGER_HEADING[file.tell() :] + b"".join(b"\n" + line for line in lines))
            file.flush()
            os.fsync(file.fileno())


def write_with_checksums(folder: Store, files: Mapping[str, bytes]) -> None:
    """Writes the files, and last of all their hashes, so that one which is incomplete or changed is never read."""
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
