"""Brings several sources of predictions to one target."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cvrunner.cohort.labels import normalise_label
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets import DEFAULT_KIND, make_target, target_type
from cvrunner.targets.interface import Target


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
