"""Tables of predictions with a `probability_CLASS` column for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cvrunner.cohort.labelling import LabelParser, ParsedLabels
from cvrunner.cohort.labels import normalise_label
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, quoted, truncated_list
from cvrunner.targets import DEFAULT_KIND, make_target, target_type
from cvrunner.targets.interface import MAX_CLASSES, Target
from cvrunner.targets.multiclass import Multiclass

CLASS_COLUMN = re.compile(r"probability[_ ](.+)")


def class_columns(header: Sequence[str]) -> list[str]:
    """Returns the columns that hold a class's probability, or none if there is only one."""
    columns = [name for name in header if CLASS_COLUMN.fullmatch(name)]
    return columns if len(columns) > 1 else []


def label_words(table: pd.DataFrame, labelling: LabelParser) -> ParsedLabels:
    """Reads the labels. A word such as `none` is no missing value where it has a column."""
    words = labelling.words(table["label"])
    spelt = table["label"].map(normalise_label)
    named = (words.labels == "") & spelt.isin(list(map(_class_of, class_columns(list(table)))))
    return replace(words, labels=words.labels.mask(named, spelt), reasons=words.reasons.mask(named, ""))


def _class_of(column: str) -> str:
    return normalise_label(CLASS_COLUMN.sub(r"\1", column))


def read_class_columns(
    table: pd.DataFrame, labelling: LabelParser, path: str
) -> tuple[pd.DataFrame, Target, list[str]]:
    """Returns the table in its target's labels and column names, that target, and notes."""
    columns = class_columns(list(table))
    classes = list(map(_class_of, columns))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(classes)} columns of probabilities; the limit is {MAX_CLASSES} classes.")
    if twice := [name for name, word in zip(columns, classes, strict=True) if classes.count(word) > 1]:
        raise InputError(f"{path} has several columns for one class: {truncated_list(twice)}.")
    if unknown := set(table["label"]) - set(classes):
        raise InputError(f"{path} has the labels {quoted(unknown)}, but probabilities only of {quoted(classes)}.")
    p, labels = table[columns].to_numpy(), table["label"].map(classes.index).to_numpy(int)
    notes = _notes_on_predicted(table, p, classes, path)
    if len(classes) == 2:
        sides, target = labelling.classes(pd.Series(classes, columns))
        if sides.nunique() == 1:
            raise InputError(f"{path}: one of {quoted(classes)} must be positive, and one negative.")
        return table.assign(label=sides.to_numpy()[labels], probability=table[sides.idxmax()]), target, notes
    if labelling.positive or labelling.negative:
        raise InputError(f"--positive and --negative are for two classes; {path} has probabilities of {len(classes)}.")
    target = Multiclass(tuple(classes))
    return table.drop(columns=columns).assign(label=labels, **target.columns("probability", p)), target, notes


def _notes_on_predicted(table: pd.DataFrame, p: np.ndarray, classes: Sequence[str], path: str) -> list[str]:
    if "predicted" not in table:
        return []
    named = table["predicted"].map(normalise_label).to_numpy()[:, None] == np.array(classes)
    agrees = (named & (p == p.max(axis=1, keepdims=True))).any(axis=1)
    if rows := int((~agrees & (table["predicted"] != "")).sum()):
        return [
            f"In {counted(rows, 'row')} of {path}, `predicted` is not the likeliest class, which was scored instead."
        ]
    return []


def common_target(targets: Mapping[str, Target], kind: str, order: Sequence[str]) -> Target:
    """Returns one target for all the sources, which are given by name.

    `kind` and `order` are the config's `outcome` and `classes`. Under the default kind, a source's own is kept.
    """
    if len({frozenset(_label_spellings(target)) for target in targets.values()}) > 1:
        each = "; ".join(f"{name} has {quoted(target.classes)}" for name, target in targets.items())
        raise InputError(f"The sources differ in their classes: {each}.")
    first = next(iter(targets.values()))
    if "classes" not in first.label_keys:
        return first
    ordered = [target for target in targets.values() if target.is_ordered]
    if kind == DEFAULT_KIND:
        kind = (ordered or [first])[0].kind
    if order:
        return make_target(kind, _as_ordered(first.classes, order))
    if not target_type(kind).is_ordered:
        return make_target(kind, first.classes)
    if len({target.classes for target in ordered}) == 1:
        return make_target(kind, ordered[0].classes)
    if not ordered and all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in first.classes):
        return make_target(kind, tuple(sorted(first.classes, key=float)))
    raise InputError(f"Give the order of {quoted(first.classes)} with --classes, from the lowest to the highest.")


def _label_spellings(target: Target) -> list[str]:
    """Returns each label as tables spell it, which is how the classes of two sources are matched."""
    return [normalise_label(str(label)) for label in target.written_labels(np.arange(len(target.classes)))]


def _as_ordered(classes: Sequence[str], order: Sequence[str]) -> tuple[str, ...]:
    by_word = {normalise_label(name): name for name in classes}
    words = [word for name in order for word in ([name] if normalise_label(name) in by_word else name.split(","))]
    if sorted(map(normalise_label, words)) != sorted(by_word):
        raise InputError(f"--classes must name each of {quoted(classes)} once, but names {quoted(words)}.")
    return tuple(by_word[normalise_label(word)] for word in words)


def in_order_of(target: Target, table: pd.DataFrame, source: Target) -> pd.DataFrame:
    """Returns a table of the target `source` with its labels and columns in the order of `target`."""
    position = np.array(list(map(_label_spellings(target).index, _label_spellings(source))))
    p = source.of_each_class(source.values(table, "probability"))[:, np.argsort(position)]
    columns = target.columns("probability", p[:, -target.width :])
    return table.drop(columns=source.column_names("probability")).assign(label=position[table["label"]], **columns)
