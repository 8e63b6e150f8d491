"""Paths as users type them."""

import os
import re
import unicodedata
from pathlib import Path

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.urls import SCHEMES, URL, cache_folder, url_of, with_urls

BUCKET_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def location(value: str | os.PathLike[str]) -> Path:
    """Returns a local path as `local_path` does, and for s3://bucket/run or gs://bucket/run that of its local copy."""
    text = os.fspath(value)
    if not (url := URL.fullmatch(text)) or (scheme := url["scheme"].lower()) not in SCHEMES:
        return Path(text) if url_of(Path(text)) else _expanded(text, "reads only local files, s3:// and gs://")
    bucket, *parts = re.split(r"[/\\]+", url["rest"].strip())
    # Neither message quotes the URL, which may hold a secret.
    if re.search("[:@]", bucket) or re.search(r"\?.*=", url["rest"]):
        raise InputError(
            f"A path that begins with {scheme}:// takes no credentials or options. Write {scheme}://BUCKET/KEY, and "
            "give your credentials as you do to the cloud's own tools."
        )
    if not BUCKET_NAME.fullmatch(bucket) or ".." in parts:
        raise InputError(f"A path in a bucket is written {scheme}://BUCKET/KEY, without `..`.")
    return cache_folder().joinpath(scheme, bucket, *parts)


def local_path(value: str | os.PathLike[str]) -> Path:
    """Returns the path with a leading `~` expanded. A URL, such as s3://bucket/run, is an InputError."""
    return _expanded(url_of(Path(value)) or os.fspath(value), "needs this path to be on this machine")


def _expanded(text: str, limit: str) -> Path:
    if url := URL.fullmatch(text):
        if url["scheme"].lower() == "file":
            raise InputError(f"{text} is a URL. Give the plain path of the file or folder.")
        shown = with_urls(f"{url['scheme']}://{url['rest']}")
        raise InputError(
            f"{shown} is a URL, but cvrunner {limit}. Give a local path, and mount the storage there or copy the files."
        )
    # Path's own method fails on a name such as `~$table.csv`.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def caseless_name(name: str) -> str:
    """Returns a file name without its case and with composed accents, as Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def file_name(text: str) -> str:
    """Returns the text if any system takes it as a name, and otherwise its end with a mark that keeps texts apart."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[-100:].strip(".")
    return text if plain == text else f"{plain}-{fingerprint(text)[:6]}"
