"""Turns a table's label cells into classes, for a new study or so that they mean what a finished run's did."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, missing_values
from cvrunner.cohort.ids import normalise_id
from cvrunner.cohort.labels import (
    STANDARD_LABELS,
    class_indices,
    named_classes,
    named_labels,
    normalise_label,
    read_classes,
    read_labels,
    require_labels,
)
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets import DEFAULT_KIND, target_type
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

LIKELY_SEPARATORS = "|;,/+&\n"
LIST_PUNCTUATION = "[]{}'\" "  # as in ['effusion', 'mass']
BLANK_LABEL = "the label is blank"


@dataclass(frozen=True)
class RunLabels:
    """The labels that a finished run was trained on, and the class of each."""

    class_of: dict[str, int]  # the class index of each label in the run's cohort
    target: Target
    by_name: bool = False  # whether each class is one word, as under --outcome

    @classmethod
    def of(
        cls, words: Sequence[str], positive: Sequence[str], target: Target, negative: Sequence[str] = ()
    ) -> "RunLabels":
        """Rebuilds the two classes from a run's labels and settings. Without `words`, its file names gave them."""
        if not words:
            return cls({name: label for label, name in enumerate(target.classes)}, target)
        words = list(map(normalise_label, words))
        # Where a cell lists several labels, a third may have stood beside a positive one.
        labels, _ = read_labels(pd.Series(words, dtype="str"), positive, () if positive else negative)
        return cls(dict(zip(words, labels.tolist(), strict=True)), target)

    @classmethod
    def of_classes(cls, target: Target) -> "RunLabels":
        return cls({normalise_label(name): label for label, name in enumerate(target.classes)}, target, by_name=True)

    def positive_words(self, named: set[str]) -> set[str]:
        """Returns the labels of the run's positive class, given those that the new table's --positive names."""
        if self.by_name:
            return set()
        return {word for word, label in self.class_of.items() if label} | (named - set(self.class_of))

    def read(self, words: pd.Series, positive: Sequence[str], negative: Sequence[str] = ()) -> tuple[pd.Series, Target]:
        """Returns each label's class and the run's target, reversed if `positive` names its negative class."""
        if self.by_name:
            if positive or negative:
                raise InputError("This run's classes go by their names, so it takes neither --positive nor --negative.")
            return class_indices(words, self.target, "The run"), self.target
        found, class_of = set(words), self._with_synonyms()
        wanted = named_labels(positive, found | set(class_of))
        require_labels("--positive", wanted, found | set(class_of))
        reverse = self._names_the_negative_class(wanted, found, class_of)
        negative_class = int(reverse)
        for word in named_labels(negative, found):
            if class_of.get(word, negative_class) != negative_class or word in wanted:
                raise InputError(f"--negative {word} names the positive class.")
            class_of = class_of | {word: negative_class}
        if new_positives := set(wanted) - set(class_of):
            # The table has words of its own. Beside the positive ones, only a single other word is surely negative.
            others = found - set(wanted)
            new_negatives = others if len(others) == 1 and not negative else set()
            class_of = dict.fromkeys(new_negatives, 0) | class_of | dict.fromkeys(new_positives, 1)
        if unknown := found - set(class_of):
            raise InputError(
                f"The run never saw the labels {quoted(unknown)}; it knows {quoted(self.class_of)}. Spell them as the "
                f"run's are, or say with --positive which of the table's own words means '{self.target.classes[1]}'."
            )
        labels = words.map(class_of)
        return (1 - labels, Binary(self.target.classes).reversed()) if reverse else (labels, self.target)

    def _with_synonyms(self) -> dict[str, int]:
        """Returns the run's labels with their synonyms.

        A run on benign and malignant also knows 0 and 1, no and yes, and so on.
        """
        if not set(self.class_of) <= set(STANDARD_LABELS):
            return self.class_of
        is_reversed = any(label != STANDARD_LABELS[word] for word, label in self.class_of.items())
        return {word: 1 - label if is_reversed else label for word, label in STANDARD_LABELS.items()} | self.class_of

    def _names_the_negative_class(self, wanted: list[str], found: set[str], class_of: dict[str, int]) -> bool:
        named = {class_of.get(word, 1) for word in wanted}
        left_out = {word for word in found - set(wanted) - set(STANDARD_LABELS) if self.class_of.get(word) in named}
        # Under a run on benign and malignant, `--positive 0` might mean either class.
        unclear = named == {0} and not set(wanted) <= set(self.class_of)
        if len(named) > 1 or left_out or unclear:
            negative, positive = (
                quoted(word for word, its_class in self.class_of.items() if its_class == label) for label in (0, 1)
            )
            raise InputError(
                f"--positive {', '.join(wanted)} is neither of the run's classes: it learnt to tell {positive} from "
                f"{negative}. Name one of those, or leave --positive out."
            )
        return named == {0}


@dataclass(frozen=True)
class ParsedLabels:
    """The normalised labels of a table's rows, before they become numbers."""

    labels: pd.Series  # the one label that decides each row's class; empty where there is none
    reasons: pd.Series  # why each row is left out; empty for the others
    known: list[str]  # every word of the rows that stay
    blanks: list[str]  # the words that were taken for a missing value
    notes: Sequence[str] = ()


class Labelling(ABC):
    """A labelling reads the columns that make one kind of label. It has these two config keys, and its own."""

    exclude: Sequence[str]
    blank_labels: str
    # Whether a patient's rows may have different labels without --unit, in which case each row is a unit
    varies_by_row: ClassVar[bool] = False
    keeps_unlabelled: ClassVar[bool] = False  # whether a patient stays whom the table of labels lacks

    @property
    def roles(self) -> tuple[str, ...]:
        """Its columns go under these names, whatever a table calls them."""
        return ("label",)

    @property
    def described(self) -> str:
        """A message calls its columns this."""
        return "`label`"

    @property
    @abstractmethod
    def unlabelled_target(self) -> Target:
        """A table without labels has this target."""

    @abstractmethod
    def parse(self, cells: pd.DataFrame) -> ParsedLabels:
        """Returns each row's label in one spelling, from the columns of its `roles`."""

    @abstractmethod
    def labels(self, words: ParsedLabels, rows: pd.Index) -> tuple[pd.Series, Target]:
        """Returns the labels of these rows, none of which is blank, as numbers, and the target that reads those."""

    def without_exclusions(self) -> "Labelling":
        return replace(self, exclude=())  # type: ignore[type-var]


@dataclass(frozen=True)
class LabelParser(Labelling):
    """Parses a column of classes. The config keys of the same names explain the fields."""

    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label_separator: str | None = None
    blank_labels: str = "error"
    run: RunLabels | None = None  # of the run that is to score these patients
    kind: str = DEFAULT_KIND  # the config's `outcome`
    order: Sequence[str] = ()  # the config's `classes`

    @property
    def unlabelled_target(self) -> Target:
        return self.classes(pd.Series([], dtype="str"))[1] if self.run else Binary()

    def parse(self, cells: pd.DataFrame) -> ParsedLabels:
        return self.words(cells["label"])

    def labels(self, words: ParsedLabels, rows: pd.Index) -> tuple[pd.Series, Target]:
        self.require_named_labels(words)
        return self.classes(words.labels[rows])

    def words(self, cells: pd.Series) -> ParsedLabels:
        """Returns the one label that decides each cell's class, and the reason why any row is excluded."""
        parts = {cell: self._parts(cell) for cell in cells.unique()}
        found = {word for listed in parts.values() for word in listed}
        positive, negative, excluded = (
            set(named_labels(names, found)) for names in (self.positive, self.negative, self.exclude)
        )
        if both := excluded & (positive | negative):
            raise InputError(f"--exclude leaves out {quoted(both)}, which is also named as a class.")
        named = positive | negative | excluded | self._run_labels
        named |= set(map(normalise_label, named_classes(self.order, found)))
        blanks = self._blanks(found, named, positive)
        if self.run:
            positive = self.run.positive_words(positive)
        elif found:
            require_labels("--exclude", sorted(excluded), found)
        _require_no_near_miss(found - named - blanks, positive)
        if not self.label_separator:
            _require_one_label_per_cell(cells[cells.map(normalise_label).isin(found - named - blanks)], positive)

        deciding, reasons, known = {}, {}, set()
        for cell, listed in parts.items():
            words = [word for word in listed if word not in blanks]
            # A positive finding decides; else one that --negative does not cover, so that it is noticed.
            deciding[cell] = min(words, key=lambda word: (word not in positive, word in negative), default="")
            if unwanted := sorted(excluded.intersection(words)):
                reasons[cell] = f"the label is '{unwanted[0]}'"
            elif not words and self.blank_labels == "exclude":
                reasons[cell] = BLANK_LABEL
            else:
                reasons[cell] = ""
                known.update(words)
        return ParsedLabels(cells.map(deciding).astype("str"), cells.map(reasons), sorted(known), sorted(blanks))

    def classes(self, words: pd.Series) -> tuple[pd.Series, Target]:
        """Returns each label as the index of its class, and the target. No label may be empty."""
        if self.run:
            return self.run.read(words, self.positive, self.negative)
        if "classes" in target_type(self.kind).label_keys:
            return read_classes(words, self.kind, self.order)
        positive = self.positive
        if self.label_separator and len(present := set(named_labels(positive, set(words))) & set(words)):
            positive = sorted(present)  # another may only ever stand beside these
        labels, target = read_labels(words, positive, self.negative)
        if self.label_separator and not self.negative and words[labels == 0].nunique() > 1:
            target = Binary((f"no {target.classes[1]}", target.classes[1]))
        return labels, target

    def require_named_labels(self, words: ParsedLabels) -> None:
        if self.label_separator and not self.run and words.known:
            require_labels("--positive", named_labels(self.positive, words.known), words.known)

    @property
    def _run_labels(self) -> set[str]:
        return set(self.run.class_of if self.run else ())

    def _parts(self, cell: str) -> list[str]:
        if self.label_separator:
            return _split_labels(cell, self.label_separator)
        return [word] if (word := normalise_label(cell)) else []

    def _blanks(self, found: set[str], named: set[str], positive: set[str]) -> set[str]:
        blanks = missing_values(found, named)
        # Where nothing else could be the negative class, `none` is.
        lacks_a_class = positive and not self.negative and found - blanks <= named - self._run_labels
        return blanks - set(AMBIGUOUS_MISSING) if lacks_a_class else blanks


def _split_labels(cell: str, separator: str) -> list[str]:
    whole_list = cell.startswith(("[", "{"))
    parts = (part.strip(LIST_PUNCTUATION) if whole_list else part for part in cell.split(separator))
    return [word for word in map(normalise_label, parts) if word]


def near_misses(unnamed: set[str], named: Collection[str]) -> list[tuple[str, str]]:
    """Returns each word that is a named one but for a stray mark, beside that one."""

    def bare(word: str) -> str:
        return normalise_id(word.strip(".*_`'\"")).replace("_", "")

    meant = {bare(word): word for word in named}
    return [(word, meant[bare(word)]) for word in sorted(unnamed) if bare(word) in meant]


def _require_no_near_miss(unnamed: set[str], positive: set[str]) -> None:
    for word, meant in near_misses(unnamed, positive):
        raise InputError(
            f"The label {word!r} is nearly '{meant}', but would count as negative. Spell them alike, "
            "or name it with --positive or --negative."
        )


def _require_one_label_per_cell(unnamed: pd.Series, positive: set[str]) -> None:
    """Refuses a cell that lists a positive label among others, because it would count as negative."""
    for row, cell in unnamed.drop_duplicates().items():
        for separator in LIKELY_SEPARATORS:
            if separator in cell and (held := positive.intersection(_split_labels(cell, separator))):
                where = f"row {row}" if isinstance(row, int) else row
                spelt = separator.replace("\n", r"\n")
                raise InputError(
                    f"The label '{cell}' ({where}) holds {quoted(held)}, but would count as negative. If a cell lists "
                    f'several labels, set `label_separator: "{spelt}"`. If it is a class of its own, name it with '
                    "--positive or --negative."
                )


@dataclass(frozen=True)
class EveryRow(Labelling):
    """Keeps the rows that another labelling keeps and those whose label is blank, and gives all of them one label."""

    inner: Labelling
    target: Target | None = None  # where the rows with a label have settled it

    keeps_unlabelled = True

    @property
    def roles(self) -> tuple[str, ...]:
        return self.inner.roles

    @property
    def unlabelled_target(self) -> Target:
        return self.target or self.inner.unlabelled_target

    def parse(self, cells: pd.DataFrame) -> ParsedLabels:
        words = replace(self.inner, blank_labels="error").parse(cells)  # type: ignore[type-var]
        return replace(words, labels=pd.Series("any", cells.index, dtype="str"))

    def labels(self, words: ParsedLabels, rows: pd.Index) -> tuple[pd.Series, Target]:
        return pd.Series(0, rows), self.unlabelled_target

    def without_exclusions(self) -> Labelling:
        return replace(self, inner=self.inner.without_exclusions())
