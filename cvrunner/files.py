"""Tables and JSON as bytes, and sealed folders, whose damage is noticed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.fingerprint import bytes_fingerprint, file_fingerprint
from cvrunner.store import Store

SEAL = "seal.json"


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def read_json(path: Path) -> Any:
    """None if the file is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None


def as_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def as_csv(table: pd.DataFrame) -> bytes:
    """Safe to open in a spreadsheet."""
    text = table.select_dtypes(["str", "object"])
    # The apostrophe keeps a spreadsheet from running the cell as a formula.
    quoted = {name: text[name].astype("str").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    return table.assign(**quoted).to_csv(index=False, lineterminator="\n").encode()


def table_names(*stems: str) -> list[str]:
    return [f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "parquet")]


def write_table(store: Store, stem: str, table: pd.DataFrame) -> None:
    """A CSV, and a Parquet copy that keeps every id exactly."""
    store.write(f"{stem}.csv", as_csv(table))
    store.write(f"{stem}.parquet", as_parquet(table))


def write_sealed(folder: Store, files: Mapping[str, bytes]) -> None:
    """The seal lists each file's hash and is written last, so a folder counts only when it is whole."""
    seal = as_json({name: bytes_fingerprint(content) for name, content in files.items()})
    for name, content in (*files.items(), (SEAL, seal)):
        folder.write(name, content)


def intact(folder: Path, *names: str) -> bool:
    """Whether these files of a sealed folder are as they were written."""
    seal = read_json(folder / SEAL) or {}
    return all((folder / name).is_file() and file_fingerprint(folder / name) == seal.get(name) for name in names)
