"""Turns a table's label cells into classes, and says which rows to exclude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.blanks import MAY_BE_A_NAME, missing_values
from cvrunner.cohort.ids import normalise_id
from cvrunner.cohort.labels import label_word, named_classes, named_labels, read_classes, read_labels, require_labels
from cvrunner.cohort.run_labels import RunLabels
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets import DEFAULT_KIND, target_type
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

LIKELY_SEPARATORS = "|;,/+&\n"
LIST_PUNCTUATION = "[]{}'\" "  # as in ['effusion', 'mass']
BLANK_LABEL = "the label is blank"


@dataclass(frozen=True)
class LabelWords:
    """The normalised labels of a table's rows, before they are numbered as classes."""

    of_row: pd.Series  # the one label that decides each row's class; empty where there is none
    reasons: pd.Series  # why each row is left out; empty for the others
    known: list[str]  # every word of the rows that stay
    blanks: list[str]  # the words that were taken for a missing value


@dataclass(frozen=True)
class Labelling:
    """Parses a label column. The config keys of the same names explain the fields."""

    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label_separator: str | None = None
    blank_labels: str = "error"
    run: RunLabels | None = None  # of the run that is to score these patients
    kind: str = DEFAULT_KIND  # the config's `outcome`
    order: Sequence[str] = ()  # the config's `classes`

    def words(self, cells: pd.Series) -> LabelWords:
        """Returns the one label that decides each cell's class, and the reason why any row is excluded."""
        parts = {cell: self._parts(cell) for cell in cells.unique()}
        found = {word for listed in parts.values() for word in listed}
        positive, negative, excluded = (
            set(named_labels(names, found)) for names in (self.positive, self.negative, self.exclude)
        )
        if both := excluded & (positive | negative):
            raise InputError(f"--exclude leaves out {quoted(both)}, which is also named as a class.")
        named = positive | negative | excluded | set(self.run.class_of if self.run else ())
        named |= set(map(label_word, named_classes(self.order, found)))
        blanks = self._blanks(found, named, positive)
        if self.run:
            positive = self.run.positive_words(positive)
        elif found:
            require_labels("--exclude", sorted(excluded), found)
        _require_no_near_miss(found - named - blanks, positive)
        if not self.label_separator:
            _require_one_label_per_cell(cells[cells.map(label_word).isin(found - named - blanks)], positive)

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
        return LabelWords(cells.map(deciding).astype("str"), cells.map(reasons), sorted(known), sorted(blanks))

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

    def require_named_labels(self, words: LabelWords) -> None:
        if self.label_separator and not self.run and words.known:
            require_labels("--positive", named_labels(self.positive, words.known), words.known)

    def _parts(self, cell: str) -> list[str]:
        if self.label_separator:
            return _split_labels(cell, self.label_separator)
        return [word] if (word := label_word(cell)) else []

    def _blanks(self, found: set[str], named: set[str], positive: set[str]) -> set[str]:
        blanks = missing_values(found, named)
        # Where nothing else could be the negative class, `none` is.
        lacks_a_class = (
            positive and not self.negative and found - blanks <= named - set(self.run.class_of if self.run else ())
        )
        return blanks - set(MAY_BE_A_NAME) if lacks_a_class else blanks


def _split_labels(cell: str, separator: str) -> list[str]:
    whole_list = cell.startswith(("[", "{"))
    parts = (part.strip(LIST_PUNCTUATION) if whole_list else part for part in re.split(re.escape(separator), cell))
    return [word for word in map(label_word, parts) if word]


def _require_no_near_miss(unnamed: set[str], positive: set[str]) -> None:
    """Refuses a positive label with a stray mark, because it would count as negative."""

    def bare(word: str) -> str:
        return normalise_id(word.strip(".*_`'\"")).replace("_", "")

    meant = {bare(word): word for word in positive}
    for word in sorted(unnamed):
        if bare(word) in meant:
            raise InputError(
                f"The label {word!r} is nearly '{meant[bare(word)]}', but would count as negative. Spell them alike, "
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
