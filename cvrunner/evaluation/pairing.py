"""Brings several sources of predictions to one target, and checks that their methods can be paired by patient."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.labels import normalise_label
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import model_name
from cvrunner.core.phrases import bullets, quoted, truncated_list
from cvrunner.core.units import unit_names, unit_numbers
from cvrunner.evaluation.predictions import MODEL_COLUMNS, model_ids_in, patient_columns, with_decisions
from cvrunner.targets import DEFAULT_KIND, make_target, target_type
from cvrunner.targets.interface import Target

MAX_PATIENTS, MAX_METHODS, MAX_REPEATS = 50_000, 150, 100


def paired_by_patient(table: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Returns the table with every patient's group, or raises unless all methods score the same patients alike."""
    table = _without_redundant_unit(table).filter(patient_columns(target))
    sizes = unit_numbers(table).max() + 1, len(model_ids_in(table)), table["repeat"].nunique()
    for what, size, most in zip(
        ("patients", "methods", "repeats"), sizes, (MAX_PATIENTS, MAX_METHODS, MAX_REPEATS), strict=True
    ):
        if size > most:
            raise InputError(f"There are {size:,} {what}; the limit is {most:,}.")
    # A source without groups takes them from one that has them.
    known = table.groupby("patient")["group"].transform("first")
    table = table.assign(group=table["group"].fillna(known).fillna(table["patient"]).astype("str"))
    if problems := list(_misalignments(table)):
        alike = filter(None, [similar_ids_warning(table["patient"].unique())])
        raise InputError(bullets("The methods cannot be paired by patient:", [*problems[:20], *alike]))
    numbered = [name for name in ("repeat", "fold") if table[name].str.fullmatch(r"0|[1-9][0-9]{0,8}").all()]
    return table.astype(dict.fromkeys(numbered, int))


def _without_redundant_unit(table: pd.DataFrame) -> pd.DataFrame:
    """A `unit` that tells no two rows of a patient apart may be a hospital's, and need not be in every source."""
    if "unit" not in table or (table.groupby("patient")["unit"].nunique() <= 1).all():
        return table.drop(columns="unit", errors="ignore")
    if lacking := model_ids_in(table[table["unit"].isna()]):
        raise InputError(
            f"Some methods score units, and these have no `unit`: {truncated_list(map(model_name, lacking))}."
        )
    return table


def _misalignments(table: pd.DataFrame) -> Iterator[str]:
    table = table.assign(scored=unit_numbers(table), name=unit_names(table))
    for column, keys in (("label", ["scored"]), ("group", ["patient"]), ("fold", ["scored", "repeat"])):
        values = table.groupby(keys)[column]
        conflicting = values.transform("nunique") > 1
        if column == "label":  # a table may have rounded a time or a measurement
            conflicting &= ~np.isclose(table[column], values.transform("first"), rtol=1e-5, atol=0)
        if conflicting.any():
            yield f"the rows disagree on the {column} of {truncated_list(table['name'][conflicting].unique())}"
    repeated = table.duplicated([*MODEL_COLUMNS, "repeat", "scored"])
    for model, of_model in table[repeated].groupby(MODEL_COLUMNS, sort=False):
        yield f"{model_name(model)} has a repeated row for {truncated_list(of_model['name'].unique())}"
    names, repeats = table.groupby("scored")["name"].first(), table["repeat"].nunique()
    for model, of_model in table[~repeated].groupby(MODEL_COLUMNS, sort=False):
        if len(of_model) < len(names) * repeats:
            rows = of_model["scored"].value_counts().reindex(names.index, fill_value=0)
            where = f", in some of the {repeats} repeats" if repeats > 1 else ""
            yield f"{model_name(model)} lacks {truncated_list(names[rows < repeats])}{where}"


def groups_in_two_folds(table: pd.DataFrame) -> list[str]:
    """Returns the groups that lie in more than one fold of a repeat."""
    folds = table.groupby(["repeat", "group"])["fold"].nunique()
    return list(folds[folds > 1].index.unique("group"))


def common_target(targets: Mapping[str, Target], kind: str, order: Sequence[str]) -> Target:
    """Returns one target for all the sources, which are given by name.

    `kind` and `order` are the config's `outcome` and `classes`. Under the default kind, a source's own is kept.
    """
    first = next(iter(targets.values()))
    if not all(target.predicts_classes for target in targets.values()):
        if any(target != first for target in targets.values()):
            each = "; ".join(f"{name} is {target.scored_as}" for name, target in targets.items())
            raise InputError(f"The sources differ in their outcome, its horizon or the unit of that: {each}.")
        return first
    if len({frozenset(_label_spellings(target)) for target in targets.values()}) > 1:
        each = "; ".join(f"{name} has {quoted(target.classes)}" for name, target in targets.items())
        raise InputError(f"The sources differ in their classes: {each}.")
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
    written = target.classification.written_labels(np.arange(len(target.classes)))
    return [normalise_label(str(label)) for label in written]


def _as_ordered(classes: Sequence[str], order: Sequence[str]) -> tuple[str, ...]:
    by_word = {normalise_label(name): name for name in classes}
    words = [word for name in order for word in ([name] if normalise_label(name) in by_word else name.split(","))]
    if sorted(map(normalise_label, words)) != sorted(by_word):
        raise InputError(f"--classes must name each of {quoted(classes)} once, but names {quoted(words)}.")
    return tuple(by_word[normalise_label(word)] for word in words)


def in_order_of(target: Target, table: pd.DataFrame, source: Target) -> pd.DataFrame:
    """Returns a table of the target `source` with its labels, columns and decisions in the order of `target`."""
    table = with_decisions(table, source)
    if not target.predicts_classes:
        return table
    position = np.array(list(map(_label_spellings(target).index, _label_spellings(source))))
    p = source.classification.of_each_class(source.values(table, "probability"))[:, np.argsort(position)]
    columns = target.columns("probability", p[:, -target.width :])
    labels = {name: position[table[name]] for name in ("label", "decision")}
    # Thresholds hold only for the order in which they were chosen.
    outdated = source.threshold_columns if (np.diff(position) < 0).any() else []
    return table.drop(columns=[*source.column_names("probability"), *outdated], errors="ignore").assign(
        **labels, **columns
    )
