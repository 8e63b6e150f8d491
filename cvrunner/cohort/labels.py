"""Turns labels into class indices: 0 and 1 by --positive and --negative, or several by --classes."""

import re
from collections.abc import Collection, Sequence
from typing import cast

import pandas as pd

from cvrunner.cohort.sheets import column_name
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, quoted, truncated_list
from cvrunner.targets import make_target, target_type
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.interface import MAX_CLASSES, Target

STANDARD_PAIRS = [
    *(("benign", "malignant"), ("negative", "positive")),
    *(("0", "1"), ("false", "true"), ("no", "yes"), ("-", "+")),
]
STANDARD_LABELS = {word: label for pair in STANDARD_PAIRS for label, word in enumerate(pair)}
NUMBER = re.compile(r"-?\d+([.,]\d+)?")
MAX_GRADES = 12  # more numbers than this are more likely measurements
AS_MEASUREMENTS = " To predict them as numbers, give --outcome continuous."


def normalise_label(text: str) -> str:
    """Returns the label in one spelling, whatever its case, spacing, dash or decimal zeros."""
    word = re.sub("^[−–]", "-", column_name(text))
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", word)


def named_labels(names: Sequence[str], valid: Collection[str]) -> list[str]:
    """Returns the labels that a flag names. A comma separates two names, unless it is part of a label."""
    parts = [part for word in map(normalise_label, names) for part in ([word] if word in valid else word.split(","))]
    return sorted(set(map(normalise_label, parts)) - {""})


def require_labels(flag: str, wanted: Collection[str], valid: Collection[str]) -> None:
    for word in wanted:
        if word not in valid:
            raise InputError(f"{flag}: there is no label '{word}'. {did_you_mean(word, valid)}")


def read_labels(words: pd.Series, positive: Sequence[str], negative: Sequence[str] = ()) -> tuple[pd.Series, Target]:
    """Returns the labels as 0 or 1, and the binary target that names the two classes."""
    found = sorted(words.unique())
    wanted = named_labels(positive, found)
    if negative:
        wanted = _positive_given_negative(words, wanted, named_labels(negative, found))
    classes = {STANDARD_LABELS.get(word) for word in wanted} or {1}
    if set(found) <= set(STANDARD_LABELS) and classes in ({0}, {1}):
        names = next(pair for pair in STANDARD_PAIRS if set(pair) & {*found, *wanted})
        if classes == {0}:
            return 1 - words.map(STANDARD_LABELS), Binary(names).reversed()
        return words.map(STANDARD_LABELS), Binary(names if names == STANDARD_PAIRS[0] else STANDARD_PAIRS[1])
    if not wanted:
        apart = " Or keep them all apart, with --outcome multiclass or --outcome ordinal." if len(found) > 2 else ""
        if _are_measurements(found):
            raise InputError(f"The labels are {labels_with_rows(words)}.{AS_MEASUREMENTS}")
        raise InputError(
            f"The labels are {labels_with_rows(words)}. Say which count as positive, with --positive.{apart}"
        )
    require_labels("--positive", wanted, found)
    others = [word for word in found if word not in wanted]
    names = truncated_list(others, 8, " or ") or "other", truncated_list(wanted, 8, " or ")
    return words.isin(wanted).astype(int), Binary(names)


def _positive_given_negative(words: pd.Series, wanted: list[str], unwanted: list[str]) -> list[str]:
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
            f"These labels are neither --positive nor --negative: {labels_with_rows(others)}. Name each as one of "
            "them, or leave its rows out with --exclude."
        )
    return wanted


def labels_with_rows(words: pd.Series) -> str:
    """Lists the distinct labels for a message, each with the first row that has it."""
    first = words.drop_duplicates().sort_values()
    return truncated_list(
        f"'{word}' (row {row})" if isinstance(row, int) else f"'{word}'" for row, word in first.items()
    )


def named_classes(names: Sequence[str], found: set[str]) -> list[str]:
    """Returns the classes as --classes spells and orders them. A comma separates names, unless it is in a label."""
    parts = [part for name in names for part in ([name] if normalise_label(name) in found else name.split(","))]
    classes = [" ".join(part.split()) for part in parts if part.strip()]
    if len(set(map(normalise_label, classes))) < len(classes):
        raise InputError(f"--classes names a class twice: {truncated_list(classes, MAX_CLASSES)}.")
    return classes


def read_classes(words: pd.Series, kind: str, names: Sequence[str]) -> tuple[pd.Series, Target]:
    """Returns each label as the index of its class, and the target of this kind with those classes."""
    found = set(words)
    classes = named_classes(names, found) or _ordered_classes(found, kind)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"An outcome has 2 to {MAX_CLASSES} classes, and this one has {len(classes):,}: {truncated_list(classes)}."
            + (AS_MEASUREMENTS if _are_measurements(found) else "")
        )
    target = make_target(kind, classes)
    return class_indices(words, target, "--classes"), target


def class_indices(words: pd.Series, target: Target, source: str) -> pd.Series:
    """Returns the index of each label's class. `source` gave the classes, and is named in an error."""
    position = {normalise_label(name): label for label, name in enumerate(target.classes)}
    if len(unknown := words[~words.isin(position)]):
        raise InputError(
            f"{source} has the classes {truncated_list(target.classes, MAX_CLASSES)}, but not "
            f"{labels_with_rows(unknown)}. Spell them alike, or leave those rows out with --exclude."
        )
    return words.map(position)


def _ordered_classes(found: set[str], kind: str) -> list[str]:
    if all(map(NUMBER.fullmatch, found)):
        return sorted(found, key=lambda word: (float(word.replace(",", ".")), word))
    if len(found) > MAX_CLASSES:  # which is refused whatever their order
        return sorted(found)
    return cast(type[Classification], target_type(kind)).order_classes(found)


def _are_measurements(found: Collection[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(word)) for word in found) > max(MAX_GRADES, len(found) / 2)
