"""Paths as users type them."""

import os
import re
import unicodedata
from pathlib import Path

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint

# One slash is enough, because pathlib turns `s3://bucket` into `s3:/bucket`, and on Windows into `s3:\bucket`.
# A scheme has at least two characters, so a drive letter is none.
URL = re.compile(r"\s*(?P<scheme>[a-z][a-z0-9+.-]+):[/\\]+(?P<rest>.*)", re.IGNORECASE | re.DOTALL)


def local_path(value: str | os.PathLike[str]) -> Path:
    """Returns the path with a leading `~` expanded. A URL, such as s3://bucket/run, is an InputError."""
    text = os.fspath(value)
    if url := URL.fullmatch(text):
        if url["scheme"].lower() == "file":
            raise InputError(f"{text} is a URL. Give the plain path of the file or folder.")
        raise InputError(
            f"{url['scheme']}://{url['rest']} is a URL, but cvrunner reads and writes only files on this machine. "
            "Give a local path, and mount the storage there or copy the files."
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
