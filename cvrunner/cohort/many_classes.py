"""The words for subtypes or grades, to the positions of their classes."""

import re
from collections.abc import Sequence

import pandas as pd

from cvrunner.cohort.labels import label_word, with_rows
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list
from cvrunner.targets import make_target, target_type
from cvrunner.targets.interface import MAX_CLASSES, Target

NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def named_classes(names: Sequence[str], found: set[str]) -> list[str]:
    """Returns the classes as --classes spells and orders them. A comma separates names, unless it is in a label."""
    parts = [part for name in names for part in ([name] if label_word(name) in found else name.split(","))]
    classes = [" ".join(part.split()) for part in parts if part.strip()]
    if len(set(map(label_word, classes))) < len(classes):
        raise InputError(f"--classes names a class twice: {truncated_list(classes, MAX_CLASSES)}.")
    return classes


def read_classes(words: pd.Series, kind: str, names: Sequence[str]) -> tuple[pd.Series, Target]:
    """Returns each label as the index of its class, and the target of this kind with those classes."""
    found = set(words)
    classes = named_classes(names, found) or _in_order(found, kind)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"An outcome has 2 to {MAX_CLASSES} classes, and this one has {len(classes):,}: {truncated_list(classes)}."
        )
    target = make_target(kind, classes)
    return positions(words, target, "--classes"), target


def positions(words: pd.Series, target: Target, source: str) -> pd.Series:
    """Returns the index of each label's class. `source` gave the classes, and is named in an error."""
    position = {label_word(name): label for label, name in enumerate(target.classes)}
    if len(unknown := words[~words.isin(position)]):
        raise InputError(
            f"{source} has the classes {truncated_list(target.classes, MAX_CLASSES)}, but not "
            f"{with_rows(unknown)}. Spell them "
            "alike, or leave those rows out with --exclude."
        )
    return words.map(position)


def _in_order(found: set[str], kind: str) -> list[str]:
    if all(map(NUMBER.fullmatch, found)):
        return sorted(found, key=lambda word: (float(word.replace(",", ".")), word))
    return target_type(kind).order_classes(found)
