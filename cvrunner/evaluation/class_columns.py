"""Tables of predictions with a `probability_CLASS` column for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cvrunner.cohort.labelling import Labelling, LabelWords
from cvrunner.cohort.labels import label_word
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, quoted, truncated_list
from cvrunner.targets import make_target
from cvrunner.targets.interface import MAX_CLASSES, Target
from cvrunner.targets.multiclass import Multiclass

CLASS_COLUMN = re.compile(r"probability[_ ](.+)")


def class_columns(header: Sequence[str]) -> list[str]:
    """None of them where there is only one."""
    columns = [name for name in header if CLASS_COLUMN.fullmatch(name)]
    return columns if len(columns) > 1 else []


def label_words(table: pd.DataFrame, labelling: Labelling) -> LabelWords:
    """A word such as `none` is no missing value where it has a column."""
    words = labelling.words(table["label"])
    spelt = table["label"].map(label_word)
    named = (words.of_row == "") & spelt.isin(list(map(_class_of, class_columns(list(table)))))
    return replace(words, of_row=words.of_row.mask(named, spelt), reasons=words.reasons.mask(named, ""))


def _class_of(column: str) -> str:
    return label_word(CLASS_COLUMN.sub(r"\1", column))


def of_several_classes(table: pd.DataFrame, labelling: Labelling, path: str) -> tuple[pd.DataFrame, Target, list[str]]:
    """The table with its labels as positions and its columns as the outcome names them, that outcome, and notes."""
    columns = class_columns(list(table))
    classes = list(map(_class_of, columns))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(classes)} columns of probabilities; the limit is {MAX_CLASSES} classes.")
    if twice := [name for name, word in zip(columns, classes, strict=True) if classes.count(word) > 1]:
        raise InputError(f"{path} has several columns for one class: {truncated_list(twice)}.")
    if unknown := set(table["label"]) - set(classes):
        raise InputError(f"{path} has the labels {quoted(unknown)}, but probabilities only of {quoted(classes)}.")
    p, labels = table[columns].to_numpy(), table["label"].map(classes.index).to_numpy(int)
    notes = _other_decisions(table, p, classes, path)
    if len(classes) == 2:
        sides, target = labelling.classes(pd.Series(classes, columns))
        if sides.nunique() == 1:
            raise InputError(f"{path}: one of {quoted(classes)} must be positive, and one negative.")
        return table.assign(label=sides.to_numpy()[labels], probability=table[sides.idxmax()]), target, notes
    if labelling.positive or labelling.negative:
        raise InputError(f"--positive and --negative are for two classes; {path} has probabilities of {len(classes)}.")
    target = Multiclass(tuple(classes))
    return table.drop(columns=columns).assign(label=labels, **target.columns("probability", p)), target, notes


def _other_decisions(table: pd.DataFrame, p: np.ndarray, classes: Sequence[str], path: str) -> list[str]:
    if "predicted" not in table:
        return []
    named = table["predicted"].map(label_word).to_numpy()[:, None] == np.array(classes)
    agrees = (named & (p == p.max(axis=1, keepdims=True))).any(axis=1)
    if rows := int((~agrees & (table["predicted"] != "")).sum()):
        return [
            f"In {counted(rows, 'row')} of {path}, `predicted` is not the likeliest class, which was scored instead."
        ]
    return []


def common_target(targets: Mapping[str, Target], kind: str, order: Sequence[str]) -> Target:
    """Of all the sources, by their names. `kind` and `order` are what the user asked for; binary is no request."""
    first = next(iter(targets.values()))
    if all(target.is_binary for target in targets.values()):
        return first
    if len({frozenset(map(label_word, target.classes)) for target in targets.values()}) > 1:
        each = "; ".join(f"{name} has {quoted(target.classes)}" for name, target in targets.items())
        raise InputError(f"The sources differ in their classes: {each}.")
    graded = [target for target in targets.values() if target.kind == "ordinal"]
    if kind == "binary":
        kind = "ordinal" if graded else "multiclass"
    if order:
        return make_target(kind, _as_ordered(first.classes, order))
    if kind == "multiclass":
        return make_target(kind, first.classes)
    if len({target.classes for target in graded}) == 1:
        return graded[0]
    if not graded and all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in first.classes):
        return make_target(kind, tuple(sorted(first.classes, key=float)))
    raise InputError(f"Give the order of {quoted(first.classes)} with --classes, from the lowest to the highest.")


def _as_ordered(classes: Sequence[str], order: Sequence[str]) -> tuple[str, ...]:
    by_word = {label_word(name): name for name in classes}
    words = [word for name in order for word in ([name] if label_word(name) in by_word else name.split(","))]
    if sorted(map(label_word, words)) != sorted(by_word):
        raise InputError(f"--classes must name each of {quoted(classes)} once, but names {quoted(words)}.")
    return tuple(by_word[label_word(word)] for word in words)


def in_order_of(target: Target, table: pd.DataFrame, own: Target) -> pd.DataFrame:
    """A table of the outcome `own`, whose classes may be in another order."""
    if target.is_binary:
        return table
    words = [label_word(name) for name in target.classes]
    position = np.array([words.index(label_word(name)) for name in own.classes])
    names = np.array(target.column_names("probability"))[position].tolist()
    table = table.rename(columns=dict(zip(own.column_names("probability"), names, strict=True)))
    return table.assign(label=position[table["label"]])
