"""Makes the requests to S3 and Google Cloud Storage. fsspec finds the credentials, so cvrunner never sees them."""

import errno
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar

from cvrunner.core.errors import InputError, RunError
from cvrunner.core.versions import require

LIBRARIES = {"s3": "s3fs", "gs": "gcsfs"}  # each scheme is also the name of its extra
SECONDS_BETWEEN_TRIES = 2

log = logging.getLogger("cvrunner.buckets")
Result = TypeVar("Result")


class BucketError(RunError):
    """A bucket did not answer, or refused. It is no OSError, so that nothing takes it for a missing file."""


@dataclass(frozen=True)
class Entry:
    """This describes an object, or else a prefix that other objects have."""

    is_file: bool = False
    size: int = 0
    version: str = ""  # changes whenever the content does
    modified: datetime | None = None

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        if info["type"] != "file":
            return cls()
        version = info.get("ETag") or info.get("generation")
        return cls(True, info["size"], str(version), info.get("LastModified") or info.get("mtime"))


class Client:
    """Tries a request again for `patience` seconds while the server does not answer, and after that no request."""

    def __init__(self, patience: float = 0) -> None:
        self._patience = patience
        self._given_up: BucketError | None = None

    def entry(self, url: str) -> Entry | None:
        try:
            return Entry.of(self._request("read", url, lambda files: files.info(url)))
        except FileNotFoundError:
            return None

    def listing(self, url: str) -> dict[str, Entry]:
        """Returns what lies directly under a prefix, without the keys that no file could be called by."""
        try:
            listed = self._request("list", url, lambda files: files.ls(url, detail=True))
        except FileNotFoundError:
            return {}
        start, found = url.partition("://")[2] + "/", dict[str, Entry]()
        for info in (info for info in listed if info["name"].startswith(start)):
            name, entry = info["name"].removeprefix(start), Entry.of(info)
            name = name if entry.is_file else name.removesuffix("/")
            # Some tools mark a folder with an empty object of its name.
            if name not in ("", ".", "..") and Path(name).name == name and (name not in found or not entry.is_file):
                found[name] = entry
        return found

    def download(self, url: str, file: Path) -> None:
        self._request("read", url, lambda files: files.get_file(url, str(file)))

    def write(self, url: str, content: bytes | Path, is_new: bool = False) -> None:
        """Writes an object whole or not at all. If it `is_new` but exists, the server causes a FileExistsError."""

        def send(files: Any) -> None:
            mode = "create" if is_new else "overwrite"
            if isinstance(content, Path):
                files.put_file(str(content), url, mode=mode)
            else:
                files.pipe_file(url, content, mode=mode)

        try:
            self._request("write", url, send)
        except FileNotFoundError:
            raise BucketError(f"Cannot write {url}: there is no such bucket.") from None

    def delete(self, url: str) -> None:
        try:
            self._request("delete", url, lambda files: files.rm_file(url))
        except FileNotFoundError:
            return

    def _request(self, verb: str, url: str, send: Callable[[Any], Result]) -> Result:
        began, is_first = time.monotonic(), True
        while not self._given_up:
            try:
                return send(_file_system(url.partition(":")[0]))
            except (FileNotFoundError, FileExistsError, InputError):
                raise
            except Exception as error:  # each library has its own
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                if _http_status(error) == HTTPStatus.PRECONDITION_FAILED:  # s3fs knows only Amazon's wording of it
                    raise FileExistsError(url) from None
                cause = f"Cannot {verb} {url}: {' '.join(str(error).split()).rstrip('.') or type(error).__name__}."
                if _is_refusal(error):
                    raise BucketError(f"{cause} Check your credentials, and what they may do there.") from None
            failure = BucketError(f"{cause} Repeat the command when the server answers; what it holds is kept.")
            if not self._patience:
                raise failure
            if time.monotonic() - began > self._patience:
                self._given_up = failure
                break
            if is_first:
                log.warning(f"{cause} Trying again for up to {self._patience:g} s.")
            is_first = False
            time.sleep(SECONDS_BETWEEN_TRIES)
        raise self._given_up


def _file_system(scheme: str) -> Any:
    import fsspec

    if scheme not in fsspec.registry:
        require(LIBRARIES[scheme], scheme, f"A path that begins with {scheme}://")
    return fsspec.filesystem(scheme, use_listings_cache=False)


def _is_refusal(error: Exception) -> bool:
    """Returns whether waiting would not help. gcsfs has no type for a denial, nor the two a common one for logins."""
    is_of_login = any(word in type(error).__name__ for word in ("Credential", "Token", "Profile", "Refresh"))
    is_denied = isinstance(error, PermissionError) or str(error).startswith("Forbidden")
    is_wrong = isinstance(error, ValueError) or _http_status(error) in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED)
    return is_of_login or is_denied or is_wrong


def _http_status(error: Exception) -> int | None:
    if isinstance(response := getattr(error.__cause__, "response", None), dict):  # botocore's
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "code", None)
