"""Keeps local copies of the objects that a command reads or writes.

The bucket alone says what exists. What it has said is remembered until the next command, or the next lease.
A copy's time of modification is a hash of its object's version, so a file and the proof that it is current appear in
one step, and a copy that someone edits is downloaded again.
"""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from cvrunner.core.buckets.client import BucketError, Client, Entry, log
from cvrunner.core.buckets.lease import Lease
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted
from cvrunner.core.urls import cache_folder, url_of

MAX_OBJECTS = 2_000_000  # under one folder
THREADS = 16
LARGE_BYTES = 50_000_000  # a download of this size is announced, and uses several connections by itself
DOWNLOAD_TRIES = 5  # of an object that keeps changing
PARTIAL = ".cvrunner-partial"

Item = TypeVar("Item")
Arguments = ParamSpec("Arguments")

_entries: dict[Path, Entry | None] = {}
_listings: dict[Path, set[str]] = {}
_leases: dict[Path, Lease] = {}
_written_by_libraries: set[Path] = set()


def forget(path: Path | None = None) -> None:
    """Makes the next question about this path, or without one about any, go to the bucket."""
    if path is None:
        _entries.clear()
        _listings.clear()
    elif url := url_of(path):
        _remember(_plain(path), _client().entry(url))


def afresh(command: Callable[Arguments, Item]) -> Callable[Arguments, Item]:
    """Makes a command see the buckets as they are when it is called, and not as an earlier one saw them."""

    @wraps(command)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Item:
        forget()
        return command(*arguments, **keywords)

    return run


# What exists


def exists(path: Path) -> bool:
    return bool(_entry(path)) if url_of(path) else os.path.lexists(path)


def is_file(path: Path) -> bool:
    # Unlike Path's, os.path's functions answer no to a name that is too long.
    return (_entry(path) or Entry()).is_file if url_of(path) else os.path.isfile(path)  # noqa: PTH113


def is_dir(path: Path) -> bool:
    return _entry(path) == Entry() if url_of(path) else os.path.isdir(path)  # noqa: PTH112


def names_in(folder: Path) -> list[str]:
    """Returns the sorted names of what lies directly in a folder, and none if it is no folder."""
    if not is_dir(folder):
        return []
    if not (url := url_of(folder)):
        return sorted(path.name for path in folder.iterdir())
    if (folder := _plain(folder)) not in _listings:
        listed = _client().listing(url)
        _entries.update({folder / name: entry for name, entry in listed.items()})
        _listings[folder] = set(listed)
    return sorted(_listings[folder])


def list_folders(folders: Iterable[Path]) -> None:
    """Lists these folders of buckets side by side, so that questions about their files need no request."""
    by_depth: dict[int, list[Path]] = {}
    for folder in {_plain(each) for each in set(folders) if url_of(each)} - _listings.keys():
        by_depth.setdefault(len(folder.parts), []).append(folder)
    for depth in sorted(by_depth):
        _in_parallel(names_in, by_depth[depth])


def files_under(root: Path, hidden: bool = True) -> list[Path]:
    """Returns the files at any depth of a folder. In a bucket, `hidden` says whether to look into hidden folders."""
    if not url_of(root):
        return [Path(folder, name) for folder, _, names in os.walk(root) for name in names]
    files, level = list[Path](), [root]
    while level:
        list_folders(level)
        inside = [folder / name for folder in level for name in names_in(folder)]
        files += filter(is_file, inside)
        level = [path for path in inside if is_dir(path) and (hidden or path.name[0] != ".")]
        if len(files) > MAX_OBJECTS:
            raise InputError(f"{root} holds more than {MAX_OBJECTS:,} objects, which is the limit.")
    return files


def _plain(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, which removes `..`


def _entry(path: Path) -> Entry | None:
    if (path := _plain(path)) not in _entries:
        for inner in (path, *path.parents):
            is_unlisted = inner.parent in _listings and inner.name not in _listings[inner.parent]
            if is_unlisted or (inner in _entries and _entries[inner] is None):
                return None
        url = url_of(path)
        assert url
        _entries[path] = _client().entry(url)
    return _entries.get(path)


def _remember(path: Path, entry: Entry | None) -> None:
    _entries[path] = entry
    if not entry:
        _listings.get(path.parent, set()).discard(path.name)
    for inner in (each for each in (path, *path.parents) if entry and url_of(each)):
        _listings.get(inner.parent, set()).add(inner.name)
        if inner != path:
            _entries[inner] = Entry()


# Reading


def fetch(*paths: Path) -> None:
    """Makes the local copy of each of these files and folders what the bucket holds, also where that is nothing."""
    wanted = [path for path in dict.fromkeys(paths) if url_of(path) and path not in _written_by_libraries]
    if not wanted:
        return
    list_folders(filter(is_dir, wanted))
    files = []
    for path in wanted:
        files += files_under(path, hidden=False) if is_dir(path) else [path] * is_file(path)
        _remove_outdated(path)
    if not (lacking := [path for path in dict.fromkeys(files) if not _is_current(path)]):
        return
    sizes = {path: (_entry(path) or Entry()).size for path in lacking}
    total, place = sum(sizes.values()), os.path.commonpath(lacking)
    if total > (free := shutil.disk_usage(cache_folder()).free):
        raise InputError(
            f"Copies of {counted(len(lacking), 'file')} of {place} need {total / 1e9:.2f} GB, but {cache_folder()} has "
            f"{free / 1e9:.2f} GB free. Set CVRUNNER_BUCKET_CACHE to a larger disk."
        )
    if total > LARGE_BYTES:
        log.info(f"Downloading {counted(len(lacking), 'file')} ({total / 1e9:.2f} GB) of {place}.")
    _in_parallel(_download, [path for path in lacking if sizes[path] < LARGE_BYTES])
    _in_parallel(_download, [path for path in lacking if sizes[path] >= LARGE_BYTES], threads=2)
    for path in (path for path in lacking if len(lacking) > 1 and is_file(path) and not _is_current(path)):
        raise InputError(f"{path} and another object differ only in case, which {cache_folder()} cannot tell apart.")


def _remove_outdated(path: Path) -> None:
    """Deletes the copies of objects that are gone, so that code which reads a whole folder does not find them."""
    if path.is_dir():
        for inner in path.iterdir():
            if inner.name[0] != ".":
                _remove_outdated(inner)
        if not is_dir(path):
            with suppress(OSError):
                path.rmdir()
    elif not is_file(path) and path not in _written_by_libraries:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _stamp(entry: Entry) -> int:
    """Returns a time between 1987 and 2021, in the whole seconds that any file system keeps."""
    return 2**29 + int(hashlib.sha256(entry.version.encode()).hexdigest(), 16) % 2**30


def _is_current(path: Path) -> bool:
    with suppress(OSError):
        entry, copy = _entry(path), path.stat()
        return bool(entry and (copy.st_size, copy.st_mtime) == (entry.size, _stamp(entry)))
    return False


def _download(path: Path) -> None:
    url, entry = url_of(path), _entry(path)
    assert url
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")
    try:
        for _ in range(DOWNLOAD_TRIES):
            if not entry:
                return path.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                _client().download(url, partial)
                if _has_etag(partial, entry):
                    return _keep(partial, path, entry)
            # Otherwise the content belongs to a version only if that was there both before and after.
            before, entry = entry, _client().entry(url)
            _remember(_plain(path), entry)
            if entry and entry.version == before.version and partial.exists():
                return _keep(partial, path, entry)
    finally:
        partial.unlink(missing_ok=True)
    raise BucketError(f"{url} kept changing while it was read. Repeat the command.")


def _has_etag(file: Path, entry: Entry) -> bool:
    """Most objects in S3 have their MD5 hash as their version, and checking that saves a request."""
    if entry.size > LARGE_BYTES:
        return False
    return hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() == entry.version.strip('"')


def _keep(file: Path, path: Path, entry: Entry) -> None:
    os.utime(file, (_stamp(entry), _stamp(entry)))
    file.replace(path)


def _in_parallel(work: Callable[[Item], object], items: Sequence[Item], threads: int = THREADS) -> None:
    if items:
        work(items[0])  # so that wrong credentials fail once
    if items[1:]:
        pool = ThreadPoolExecutor(threads)
        try:
            list(pool.map(work, items[1:]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


# Writing, which only a Store does


def upload(file: Path, path: Path) -> None:
    """Makes a finished file the object of this path, and then its local copy."""
    url, is_new = _writable(path), not exists(path)
    try:
        _client().write(url, file, is_new)
    except FileExistsError:
        forget(path)
        raise BucketError(
            f"{url} appeared while the command ran, and is left as it is. Move it away, and repeat the command."
        ) from None
    forget(path)
    if entry := _entry(path):
        _keep(file, path, entry)


def upload_at_release(path: Path) -> None:
    """Leaves a file to a library, and uploads it when the lease of its folder ends."""
    if url_of(path):
        _written_by_libraries.add(path)


def delete(path: Path) -> None:
    if url_of(path):
        _client().delete(_writable(path))
        _remember(_plain(path), None)
    path.unlink(missing_ok=True)


@contextmanager
def leased(folder: Path) -> Iterator[None]:
    """Holds the lease of a folder in a bucket, unless this process has that of a folder above. It raises LeaseTaken."""
    if not (url := url_of(folder)) or _lease_over(folder):
        yield
        return
    try:
        lease = _leases[_plain(folder)] = Lease(url)
    except BucketError as error:  # no work has begun
        raise InputError(str(error)) from None
    forget()  # the last holder may have written until now
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with suppress(BucketError):  # the first error is the one to report
            _upload_files_of_libraries(folder)
        raise
    else:
        _upload_files_of_libraries(folder)
    finally:
        del _leases[_plain(folder)]
        lease.release()


def _upload_files_of_libraries(folder: Path) -> None:
    own = [path for path in _written_by_libraries if path.is_relative_to(folder)]
    _written_by_libraries.difference_update(own)
    for path in filter(Path.is_file, own):
        upload(path, path)


def _lease_over(path: Path) -> Lease | None:
    return next((lease for folder, lease in list(_leases.items()) if _plain(path).is_relative_to(folder)), None)


def _writable(path: Path) -> str:
    if lease := _lease_over(path):
        lease.require_held()
    url = url_of(path)
    assert url
    return url


def _client() -> Client:
    """Returns a client that waits out an outage if work is under way, and otherwise one that fails at once."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # before anything else makes it for all to read
    return next((lease.client for lease in list(_leases.values())), None) or Client()
