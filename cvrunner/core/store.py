"""A folder that cvrunner writes to. No other code replaces or deletes a file in a user's folders.

A file may be replaced or deleted only if cvrunner can show that it wrote it: the folder's ledger lists its name with
the hash of its content, or the folder's owner recognises it by its name and first bytes.
The same holds in a bucket, which has each file before its write returns.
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
from threading import Lock
from typing import BinaryIO, Self

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint, stream_fingerprint
from cvrunner.core.formats import as_json, from_json
from cvrunner.core.phrases import truncated_list
from cvrunner.core.urls import on_this_machine, url_of

LEDGER = ".cvrunner-files"
LEDGER_HEADING = b"# The files that cvrunner wrote here, and may therefore replace. It leaves all others alone."
ANY_CONTENT = "*"
FIRST_BYTES = 64
CHECKSUM_FILE = "seal.json"
UNFINISHED_WRITE = re.compile(r"(.*/)?\.[0-9a-f]{12}\.cvrunner-partial")

Entry = tuple[str, str]  # a file's name, and the fingerprint of its content

_uploading_ledger = Lock()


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

    @property
    def local(self) -> Self:
        """This is the store itself or, for one in a bucket, a store of files that stay on this machine."""
        return replace(self, root=on_this_machine(self.root))

    @property
    def is_in_bucket(self) -> bool:
        return bool(url_of(self.root))

    def path(self, name: str = "") -> Path:
        """Returns the path at which a file can be opened, or without a name that of the folder."""
        if name and self.is_in_bucket and not buckets.is_dir(self._place(name)):
            buckets.fetch(self._place(name))
        return self._place(name)

    def fetch(self, names: Iterable[str]) -> None:
        """Downloads these files side by side, if they lie in a bucket. That only saves time."""
        if self.is_in_bucket:
            buckets.fetch(*map(self._place, filter(self._is_file, names)))

    def exists(self, name: str = "") -> bool:
        return buckets.exists(self._place(name))

    def read(self, name: str) -> bytes | None:
        if self.is_in_bucket and not self._is_file(name):
            return None
        try:
            return self.path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def fingerprint(self, name: str) -> str | None:
        return file_fingerprint(self.path(name)) if self._is_file(name) else None

    def names(self) -> list[str]:
        """Returns the name of every file, whoever wrote it."""
        return sorted(path.relative_to(self.path()).as_posix() for path in buckets.files_under(self.path()))

    def owned(self, names: Iterable[str]) -> list[str]:
        """Returns those of the files that exist and that cvrunner can show it wrote."""
        files = [name for name in names if self._is_file(name) and not self._place(name).is_symlink()]
        self.fetch(files)
        unknown = {name for name in files if not self._is_recognised(name)}
        listed = self._listed_contents() if unknown else {}
        return [name for name in files if name not in unknown or self._is_listed(name, listed)]

    def changed(self, names: Iterable[str]) -> list[str]:
        """Returns those of the files that cvrunner wrote, but that have other content now."""
        listed = self._listed_contents()
        written = [name for name in names if self.prefix + name in listed and self._is_file(name)]
        self.fetch(written)
        return [name for name in written if not self._is_listed(name, listed)]

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses if writing these files would harm one that cvrunner did not write. Call it before any work."""
        names = list(names)
        folders = {folder for name in names for folder in self._place(name).parents}
        if self.is_in_bucket:  # in which the user may have no right to look above the root
            folders = {folder for folder in folders if folder.is_relative_to(self.root)}
            buckets.list_folders(folders if names[1:] else ())
        existing = [name for name in names if self.exists(name)]
        in_the_way = {self._place(name) for name in set(existing) - set(self.owned(existing))}
        in_the_way |= {folder for folder in folders if buckets.exists(folder) and not buckets.is_dir(folder)}
        if self._ledger_is_foreign():
            in_the_way.add(self.root / LEDGER)
        if in_the_way:
            raise InputError(
                "cvrunner would overwrite what it did not write, or what was changed since: "
                f"{truncated_list(sorted(in_the_way))}. Move that away, or choose another --out."
            )

    def write(self, name: str, content: bytes) -> None:
        """Writes a file atomically, so that a crash leaves either the old content or the new."""
        self._require_free_now(name)
        if not self.recognises(self.prefix + name, content[:FIRST_BYTES]):
            # Listed first, so that after a crash both the old content and the new are known.
            self._list(name, bytes_fingerprint(content))
        with self._replacing(name) as file:
            file.write(content)

    def write_from(self, name: str, source: BinaryIO) -> None:
        """Copies an open file into the store atomically, for content too large to hold in memory."""
        self._require_free_now(name)
        self._list(name, stream_fingerprint(source))
        source.seek(0)
        with self._replacing(name) as file:
            shutil.copyfileobj(source, file)

    def write_all(self, files: Mapping[str, bytes]) -> None:
        if self.is_in_bucket:  # one upload of the ledger serves them all
            self.require_free(files)
            unknown = (name for name in files if not self.recognises(self.prefix + name, files[name][:FIRST_BYTES]))
            self._list_in_bucket({name: bytes_fingerprint(files[name]) for name in unknown})
        for name, content in files.items():
            self.write(name, content)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Opens a file that appears atomically when the block ends. The store must recognise it by its name."""
        assert self.recognises(self.prefix + name, b""), name
        self._require_free_now(name)
        with self._replacing(name) as file:
            yield file

    def reserve(self, name: str) -> Path:
        """Returns the path of a file that a library will write and change by itself, such as a database."""
        self._require_free_now(name)
        self._list(name, ANY_CONTENT)
        if self.is_in_bucket:
            buckets.fetch(self._place(name))
            buckets.upload_at_release(self._place(name))
        return self._place(name)

    def link(self, name: str, target: Path) -> None:
        """Makes a symbolic link, in a store all of whose files are cvrunner's."""
        assert self.recognises(self.prefix + name, b""), name
        self._place(name).parent.mkdir(parents=True, exist_ok=True)
        self._place(name).unlink(missing_ok=True)
        self._place(name).symlink_to(target.resolve())

    def remove_links(self) -> None:
        for name in self.names():
            if self._place(name).is_symlink() and self.recognises(self.prefix + name, b""):
                self._place(name).unlink()

    def adopt(self, name: str) -> None:
        """Lists a file that the caller has shown to be cvrunner's in some other way."""
        self._list(name, file_fingerprint(self.path(name)))

    def move(self, name: str, target: str) -> None:
        """Renames a file that cvrunner wrote, and refuses any other."""
        self._require_free_now(name, target)
        self._list(target, file_fingerprint(self.path(name)))
        self._publish(self.path(name), self._place(target))
        buckets.delete(self._place(name))
        self._remove_empty_folders(name)

    def remove(self, *names: str) -> None:
        """Deletes those of the files that cvrunner wrote, and the folders which that leaves empty."""
        for name in filter(self._is_file, names):
            buckets.forget(self._place(name))
        for name in self.owned(names):
            buckets.delete(self._place(name))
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

    def _place(self, name: str) -> Path:
        return self.root / self.prefix / name

    def _is_file(self, name: str) -> bool:
        return buckets.is_file(self._place(name))

    def _require_free_now(self, *names: str) -> None:
        """Asks a bucket again, since the user may have replaced an object. The upload itself spares any new one."""
        for name in filter(self.exists, names if self.is_in_bucket else ()):
            buckets.forget(self._place(name))
        self.require_free(names)

    def _publish(self, file: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.is_in_bucket:
            buckets.upload(file, path)
        else:
            file.replace(path)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        path = self._place(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(6)}.cvrunner-partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            self._publish(partial, path)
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
        if not buckets.is_file(ledger):
            return buckets.exists(ledger)
        buckets.fetch(ledger)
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
        if self.is_in_bucket:
            return self._list_in_bucket({name: content})
        lines = self._new_lines({name: content})
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / LEDGER).open("ab") as file:
            file.write(LEDGER_HEADING[file.tell() :] + b"".join(b"\n" + line for line in lines))
            file.flush()
            os.fsync(file.fileno())

    def _list_in_bucket(self, contents: Mapping[str, str]) -> None:
        """Writes the ledger anew, because an object cannot be appended to."""
        with _uploading_ledger:  # a tracker writes from a thread of its own
            if contents and self._new_lines(contents):
                buckets.forget(self.root / LEDGER)  # another command may have added to it
                lines = self._new_lines(contents)
                whole = b"\n".join([LEDGER_HEADING, *self._ledger_lines(), *lines])
                with replace(self, prefix="")._replacing(LEDGER) as file:
                    file.write(whole)

    def _new_lines(self, contents: Mapping[str, str]) -> list[bytes]:
        self.require_free([])
        own, listed = [(self.prefix + name, content) for name, content in contents.items()], self._ledger_lines()
        entries = own if listed else [*sorted(self.inherited(self.root)), *own]
        return [line for each in entries if (line := json.dumps(each).encode()) not in listed]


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
