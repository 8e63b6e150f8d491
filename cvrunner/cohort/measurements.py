"""Reads a label that is a number."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.covariates import are_numbers, as_categories, number_table
from cvrunner.cohort.labelling import BLANK_LABEL, Labelling, ParsedLabels
from cvrunner.cohort.labels import named_labels, require_labels
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class MeasurementParser(Labelling):
    """Parses a label column of numbers. The config keys of the same names explain the fields."""

    label_column: str = "label"
    exclude: Sequence[str] = ()
    blank_labels: str = "error"
    is_new: bool = False  # whether a finished run is to score these patients

    varies_by_row = True  # two images of one fetus are measured apart

    @property
    def unlabelled_target(self) -> Target:
        return Continuous()

    def parse(self, cells: pd.DataFrame) -> ParsedLabels:
        words = as_categories(cells["label"])
        excluded = named_labels(self.exclude, set(words))
        if not self.is_new:
            require_labels("--exclude", excluded, set(words) - {""})
        stays = ~words.isin(excluded)
        advice = "A bound such as >90 is no measurement. Correct them, or leave those rows out with --exclude."
        numbers = numbers_by_row(pd.Series(mask_missing(cells["label"][stays]), name=self.label_column), advice)
        labels = numbers.dropna().map(repr).reindex(words.index, fill_value="").astype("str")
        reasons = ("the label is '" + words + "'").mask(stays, "")
        if self.blank_labels == "exclude":
            reasons = reasons.mask(stays & (labels == ""), BLANK_LABEL)
        return ParsedLabels(labels, reasons, [], [])

    def labels(self, words: ParsedLabels, rows: pd.Index) -> tuple[pd.Series, Target]:
        return words.labels[rows].astype(float), Continuous()


def numbers_by_row(cells: pd.Series, advice: str) -> pd.Series:
    """Returns the cells as floats, with NaN for empty ones, or names the rows that hold anything else."""
    if len(others := cells[(cells != "") & ~are_numbers(cells)]):
        rows = truncated_list(f"'{cell[:40]}' ({'row ' * isinstance(row, int)}{row})" for row, cell in others.items())
        raise InputError(f"`{cells.name}` must hold numbers, but has {rows}. {advice}")
    return number_table(cells.mask(cells == "").to_frame()).iloc[:, 0]
