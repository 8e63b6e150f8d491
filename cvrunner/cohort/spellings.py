"""Remembers the letter case of a user's classes and columns, which are matched and stored in one case."""

import re
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from cvrunner.cohort.sheets import column_name


def spellings_of(texts: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """Returns the first spelling of each wanted name, where that is not the name itself."""
    first: dict[str, str] = {}
    for text in texts:
        first.setdefault(column_name(text), " ".join(text.split()))
    return {name: text for name, text in first.items() if name in wanted and text != name}


def image_type_spellings(texts: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """Returns a spelling of each wanted image type, which is stored in capitals. A magnification stays as 40X."""
    spelt = {text.upper(): text for text in sorted(texts, reverse=True) if not text[:1].isdigit()}
    return {name: text for name, text in spelt.items() if name in wanted and text != name}


def class_spellings(cells: pd.Series, separator: str | None, classes: Sequence[str]) -> dict[str, str]:
    """Returns the commonest spelling of each class, which may join several labels, as in `LUAD or LUSC`."""
    commonest = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    labels = [part.strip("[]{}'\" ") for cell in commonest for part in (cell.split(separator) if separator else [cell])]
    spelt = spellings_of(labels, set(map(column_name, labels)))
    joined = {name: "".join(spelt.get(part, part) for part in re.split("( or |^no )", name)) for name in classes}
    return {name: text for name in classes if (text := spelt.get(name, joined[name])) != name}
