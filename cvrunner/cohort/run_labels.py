"""Reads new patients' labels so that they mean what a finished run's did."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.labels import SIDE, label_word, named_labels, read_labels, require_labels
from cvrunner.cohort.many_classes import positions
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class RunLabels:
    """The labels that a finished run was trained on, and the class of each."""

    sides: dict[str, int]  # each word of the run's cohort, to its label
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
        return {word for word, side in self.sides.items() if side} | (named - set(self.sides))

    def read(self, words: pd.Series, positive: Sequence[str], negative: Sequence[str] = ()) -> tuple[pd.Series, Target]:
        """Returns each label's class, and the run's target, which is reversed if `positive` names its negative class."""
        if self.by_name:
            if positive or negative:
                raise InputError("This run's classes go by their names, so it takes neither --positive nor --negative.")
            return positions(words, self.target, "The run"), self.target
        found, sides = set(words), self._with_evident_words()
        wanted = named_labels(positive, found | set(sides))
        require_labels("--positive", wanted, found | set(sides))
        reverse = self._names_the_negative_class(wanted, found, sides)
        other_side = int(reverse)
        for word in named_labels(negative, found):
            if sides.get(word, other_side) != other_side or word in wanted:
                raise InputError(f"--negative {word} names the positive class.")
            sides = sides | {word: other_side}
        if new_positives := set(wanted) - set(sides):
            # The table has words of its own. Beside the positive ones, only a single other word is surely negative.
            others = found - set(wanted)
            sides = (
                dict.fromkeys(others if len(others) == 1 and not negative else (), 0)
                | sides
                | dict.fromkeys(new_positives, 1)
            )
        if unknown := found - set(sides):
            raise InputError(
                f"The run never saw the labels {quoted(unknown)}; it knows {quoted(self.sides)}. Spell them as the "
                f"run's are, or say with --positive which of the table's own words means '{self.target.classes[1]}'."
            )
        labels = words.map(sides)
        return (1 - labels, Binary(self.target.classes).reversed()) if reverse else (labels, self.target)

    def _with_evident_words(self) -> dict[str, int]:
        """Returns the run's labels with their synonyms.

        A run on benign and malignant also knows 0 and 1, no and yes, and so on.
        """
        if not set(self.sides) <= set(SIDE):
            return self.sides
        is_reversed = any(side != SIDE[word] for word, side in self.sides.items())
        return {word: 1 - side if is_reversed else side for word, side in SIDE.items()} | self.sides

    def _names_the_negative_class(self, wanted: list[str], found: set[str], sides: dict[str, int]) -> bool:
        named = {sides.get(word, 1) for word in wanted}
        left_out = {word for word in found - set(wanted) - set(SIDE) if self.sides.get(word) in named}
        # Under a run on benign and malignant, `--positive 0` might mean either class.
        unclear = named == {0} and not set(wanted) <= set(self.sides)
        if len(named) > 1 or left_out or unclear:
            negative, positive = (
                quoted(word for word, its_class in self.sides.items() if its_class == side) for side in (0, 1)
            )
            raise InputError(
                f"--positive {', '.join(wanted)} is neither of the run's classes: it learnt to tell {positive} from "
                f"{negative}. Name one of those, or leave --positive out."
            )
        return named == {0}
