"""Writes that either happen whole or not at all, and reads that notice damage."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from cvrunner.fingerprint import bytes_fingerprint, file_fingerprint

SEAL = "seal.json"


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def read_json(path: Path) -> Any:
    """None if the file is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def as_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def as_csv(table: pd.DataFrame) -> bytes:
    """Safe to open in a spreadsheet."""
    text = table.select_dtypes(["str", "object"])
    # The apostrophe keeps a spreadsheet from running the cell as a formula.
    quoted = {name: text[name].astype("str").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    return table.assign(**quoted).to_csv(index=False, lineterminator="\n").encode()


def write_table(stem: Path, table: pd.DataFrame) -> None:
    """A CSV, and a Parquet copy that keeps every id exactly."""
    write(stem.with_suffix(".csv"), as_csv(table))
    write(stem.with_suffix(".parquet"), as_parquet(table))


def write_sealed(folder: Path, files: Mapping[str, bytes]) -> None:
    """The seal lists each file's hash and is written last, so a folder counts only when it is whole."""
    seal = as_json({name: bytes_fingerprint(content) for name, content in files.items()})
    for name, content in (*files.items(), (SEAL, seal)):
        write(folder / name, content)


def intact(folder: Path, *names: str) -> bool:
    """Whether these files of a sealed folder are as they were written."""
    seal = read_json(folder / SEAL) or {}
    return all((folder / name).is_file() and file_fingerprint(folder / name) == seal.get(name) for name in names)
