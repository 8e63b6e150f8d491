"""Labels as people write them, to 0 and 1."""

from collections.abc import Collection, Sequence

import pandas as pd

from cvrunner.cohort.sheets import whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import nearest, some

EVIDENT_CLASSES = [("benign", "malignant"), ("negative", "positive"), ("0", "1"), ("false", "true"), ("no", "yes")]
SIDE = {word: side for pair in EVIDENT_CLASSES for side, word in enumerate(pair)}
# Taken for a class, these would pass unseen as negative.
BLANKS = ("", "na", "n/a", "nan", "null", "unknown", "?", "-")
SPREADSHEET_ERROR = r"#n/a|#[a-z/0]+[!?]"


def label_words(cells: pd.Series) -> pd.Series:
    """One spelling for each label; empty where there is none."""
    words = whole_numbers(cells.str.lower().str.split().str.join(" ").astype("str"))
    return words.mask(words.isin(BLANKS) | words.str.fullmatch(SPREADSHEET_ERROR), "")


def read_labels(words: pd.Series, positive: Sequence[str]) -> tuple[pd.Series, Outcome]:
    """Labels as 0 or 1, and what they mean."""
    found = sorted(words.unique())
    wanted = named_labels(positive, found)
    sides = {SIDE.get(word) for word in wanted} or {1}
    if set(found) <= set(SIDE) and sides in ({0}, {1}):
        names = next(pair for pair in EVIDENT_CLASSES if set(pair) & {*found, *wanted})
        if sides == {0}:
            return 1 - words.map(SIDE), Outcome(names).reversed()
        return words.map(SIDE), Outcome(names if names == EVIDENT_CLASSES[0] else EVIDENT_CLASSES[1])
    if not wanted:
        first = words.drop_duplicates().sort_values()
        listed = some(f"'{word}' (row {row})" if isinstance(row, int) else f"'{word}'" for row, word in first.items())
        raise InputError(f"The labels are {listed}. Say which count as positive, with --positive.")
    require_labels(wanted, found)
    others = [word for word in found if word not in wanted]
    return words.isin(wanted).astype(int), Outcome((some(others, 8, " or ") or "other", some(wanted, 8, " or ")))


def require_labels(wanted: Sequence[str], valid: Collection[str]) -> None:
    for word in wanted:
        if word not in valid:
            raise InputError(f"--positive: there is no label '{word}'. {nearest(word, valid)}")


def named_labels(positive: Sequence[str], valid: Collection[str]) -> list[str]:
    """A comma parts two names, unless it is part of a label."""
    words = label_words(pd.Series(positive, dtype="str"))
    parts = [part for word in words for part in ([word] if word in valid else word.split(","))]
    return sorted(set(label_words(pd.Series(parts, dtype="str"))))
