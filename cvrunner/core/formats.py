"""Converts tables and JSON to and from the bytes of a file."""

import io
import json
from typing import Any

import pandas as pd


def as_json(value: object, indented: bool = True) -> bytes:
    return json.dumps(value, indent=1 if indented else None).encode() + b"\n"


def from_json(content: bytes | None) -> Any:
    """Returns the parsed value, or None if the file is missing or truncated."""
    try:
        return json.loads(content or b"")
    except ValueError:
        return None


def from_parquet(content: bytes | None) -> pd.DataFrame | None:
    """Returns the table, or None if the file is missing or truncated."""
    try:
        return pd.read_parquet(io.BytesIO(content or b""))
    except (OSError, ValueError):
        return None


def as_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def as_csv(table: pd.DataFrame) -> bytes:
    """Returns the table as CSV that is safe to open in a spreadsheet."""
    text = table.select_dtypes(["str", "object"])
    # The apostrophe keeps a spreadsheet from running the cell as a formula.
    quoted = {name: text[name].astype("str").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    return pd.DataFrame(dict(table.items()) | quoted).to_csv(index=False, lineterminator="\n").encode()


def table_names(*stems: str) -> list[str]:
    return [f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "parquet")]


def table_files(stem: str, table: pd.DataFrame) -> dict[str, bytes]:
    """Returns a CSV file and a Parquet copy, which keeps every id exactly, by their names."""
    return {f"{stem}.csv": as_csv(table), f"{stem}.parquet": as_parquet(table)}
