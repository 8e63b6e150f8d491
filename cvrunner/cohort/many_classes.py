"""The words for subtypes or grades, to the positions of their classes."""

import re
from collections.abc import Sequence

import pandas as pd

from cvrunner.cohort.labels import label_word, with_rows
from cvrunner.core.errors import InputError
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.outcome import MAX_CLASSES, Kind, Outcome
from cvrunner.core.phrases import quoted, some

NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def named_classes(names: Sequence[str], found: set[str]) -> list[str]:
    """As --classes spells and orders them. A comma parts two names, unless it is part of a label."""
    parts = [part for name in names for part in ([name] if label_word(name) in found else name.split(","))]
    classes = [" ".join(part.split()) for part in parts if part.strip()]
    if len(set(map(label_word, classes))) < len(classes):
        raise InputError(f"--classes names a class twice: {some(classes, MAX_CLASSES)}.")
    return classes


def read_classes(words: pd.Series, kind: Kind, names: Sequence[str]) -> tuple[pd.Series, Outcome]:
    """Two classes make a binary outcome, whose positive class is the second."""
    found = set(words)
    classes = named_classes(names, found) or _in_order(found, kind)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"An outcome has 2 to {MAX_CLASSES} classes, and this one has {len(classes):,}: {some(classes)}."
        )
    outcome = Outcome(tuple(classes), kind if len(classes) > 2 else "binary")
    return positions(words, outcome, "--classes"), outcome


def positions(words: pd.Series, outcome: Outcome, source: str) -> pd.Series:
    """`source` gave the classes, and is named in a refusal."""
    position = {label_word(name): label for label, name in enumerate(outcome.classes)}
    if len(unknown := words[~words.isin(position)]):
        raise InputError(
            f"{source} has the classes {some(outcome.classes, MAX_CLASSES)}, but not {with_rows(unknown)}. Spell them "
            "alike, or leave those rows out with --exclude."
        )
    return words.map(position)


def _in_order(found: set[str], kind: Kind) -> list[str]:
    if all(map(NUMBER.fullmatch, found)):
        return sorted(found, key=lambda word: (float(word.replace(",", ".")), word))
    if kind == "ordinal":
        raise InputError(f"The grades are {quoted(found)}. Give their order with --classes, from the lowest up.")
    return naturally_sorted(found)
