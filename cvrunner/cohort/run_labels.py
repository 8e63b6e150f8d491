"""Reads new patients' labels so that they mean what a finished run's did."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.labels import STANDARD_LABELS, class_indices, label_word, named_labels, read_labels, require_labels
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target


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
        words = list(map(label_word, words))
        # Where a cell lists several labels, a third may have stood beside a positive one.
        labels, _ = read_labels(pd.Series(words, dtype="str"), positive, () if positive else negative)
        return cls(dict(zip(words, labels.tolist(), strict=True)), target)

    @classmethod
    def of_classes(cls, target: Target) -> "RunLabels":
        return cls({label_word(name): label for label, name in enumerate(target.classes)}, target, by_name=True)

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
            class_of = (
                dict.fromkeys(others if len(others) == 1 and not negative else (), 0)
                | class_of
                | dict.fromkeys(new_positives, 1)
            )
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
