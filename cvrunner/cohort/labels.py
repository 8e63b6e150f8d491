"""Turns labels into class indices: 0 and 1 by --positive and --negative, or several by --classes."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest, quoted, truncated_list
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

EVIDENT_CLASSES = [
    *(("benign", "malignant"), ("negative", "positive")),
    *(("0", "1"), ("false", "true"), ("no", "yes"), ("-", "+")),
]
SIDE = {word: side for pair in EVIDENT_CLASSES for side, word in enumerate(pair)}


def label_word(text: str) -> str:
    """Returns the label in one spelling, whatever its case, spacing, dash or decimal zeros."""
    word = re.sub("^[−–]", "-", " ".join(unicodedata.normalize("NFC", text).lower().split()))
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", word)


def named_labels(names: Sequence[str], valid: Collection[str]) -> list[str]:
    """Returns the labels that a flag names. A comma separates two names, unless it is part of a label."""
    parts = [part for word in map(label_word, names) for part in ([word] if word in valid else word.split(","))]
    return sorted(set(map(label_word, parts)) - {""})


def require_labels(flag: str, wanted: Collection[str], valid: Collection[str]) -> None:
    for word in wanted:
        if word not in valid:
            raise InputError(f"{flag}: there is no label '{word}'. {nearest(word, valid)}")


def read_labels(words: pd.Series, positive: Sequence[str], negative: Sequence[str] = ()) -> tuple[pd.Series, Target]:
    """Returns the labels as 0 or 1, and the binary target that names the two classes."""
    found = sorted(words.unique())
    wanted = named_labels(positive, found)
    if negative:
        wanted = _beside_the_negative(words, wanted, named_labels(negative, found))
    sides = {SIDE.get(word) for word in wanted} or {1}
    if set(found) <= set(SIDE) and sides in ({0}, {1}):
        names = next(pair for pair in EVIDENT_CLASSES if set(pair) & {*found, *wanted})
        if sides == {0}:
            return 1 - words.map(SIDE), Binary(names).reversed()
        return words.map(SIDE), Binary(names if names == EVIDENT_CLASSES[0] else EVIDENT_CLASSES[1])
    if not wanted:
        apart = " Or keep them all apart, with --outcome multiclass or --outcome ordinal." if len(found) > 2 else ""
        raise InputError(f"The labels are {with_rows(words)}. Say which count as positive, with --positive.{apart}")
    require_labels("--positive", wanted, found)
    others = [word for word in found if word not in wanted]
    return words.isin(wanted).astype(int), Binary(
        (truncated_list(others, 8, " or ") or "other", truncated_list(wanted, 8, " or "))
    )


def _beside_the_negative(words: pd.Series, wanted: list[str], unwanted: list[str]) -> list[str]:
    """Returns the positive labels, given the negative ones. Once both classes are named, no other label may be left."""
    if both := set(wanted) & set(unwanted):
        raise InputError(f"{quoted(both)} cannot be both --positive and --negative.")
    others = words[~words.isin([*wanted, *unwanted])]
    if len(others):
        require_labels("--positive", wanted, set(words))
        require_labels("--negative", unwanted, set(words))
    if not wanted and others.nunique() == 1:
        return [others.iloc[0]]
    if len(others):
        raise InputError(
            f"These labels are neither --positive nor --negative: {with_rows(others)}. Name each as one of them, or "
            "leave its rows out with --exclude."
        )
    return wanted


def with_rows(words: pd.Series) -> str:
    """Lists the distinct labels for a message, each with the first row that has it."""
    first = words.drop_duplicates().sort_values()
    return truncated_list(
        f"'{word}' (row {row})" if isinstance(row, int) else f"'{word}'" for row, word in first.items()
    )
