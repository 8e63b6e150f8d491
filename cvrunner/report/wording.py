"""Prints numbers and names, and finds the rows of the result tables that sentences quote."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair, model_name

UNDEFINED = "undefined"
ESTIMATE = ["estimate", "low", "high"]
MAGNIFICATION = re.compile(r"[x×]?\s*\d+([.,]\d+)?\s*[x×]?", re.IGNORECASE)


def number(value: float, digits: int = 3) -> str:
    return UNDEFINED if np.isnan(value) else f"{value:z.{digits}f}".replace("-", "−").replace("inf", "∞")


def percent(share: float) -> str:
    return UNDEFINED if np.isnan(share) else f"{100 * share:.0f} %"


def interval(low: float, high: float, digits: int = 3) -> str:
    return "" if np.isnan(low) else f"{number(low, digits)} to {number(high, digits)}"


def with_interval(estimate: float, low: float, high: float, digits: int = 3) -> str:
    return number(estimate, digits) + (f" ({ends})" if (ends := interval(low, high, digits)) else "")


def difference_digits(row: pd.Series) -> int:
    """Returns enough decimals that an interval around 0 does not read as 0."""
    width = row["high"] - row["low"]
    return int(np.clip(1 - np.floor(np.log10(width)), 3, 6)) if 0 < width < np.inf else 3


def difference_in_words(row: pd.Series) -> str:
    return with_interval(row["difference"], row["low"], row["high"], difference_digits(row))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def listed(words: Iterable[str]) -> str:
    """Joins words as in `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def capitalised(text: str) -> str:
    """Returns the text with a capital first letter. Unlike `str.capitalize`, it keeps the capitals that follow."""
    return text[:1].upper() + text[1:]


def row_pair(row: pd.Series) -> Pair:
    """Returns the two models that a row of comparisons.csv compares."""
    return (row["backbone"], row["method"]), (row["reference_backbone"], row["reference_method"])


@dataclass(frozen=True)
class DisplayNames:
    """Looks up printed names in the config's `labels`, whose keys are arms, methods, models, classes or columns."""

    labels: Mapping[str, str] = field(default_factory=dict)

    def of(self, text: str) -> str:
        return self.labels.get(text, text)

    def full_name(self, model: ModelId, separator: str = " / ") -> str:
        """Returns the printed name of a model, with both its arm and its method."""
        if (whole := model_name(model)) in self.labels:
            return self.labels[whole]
        arm, method = map(self.of, model)
        return f"{arm}{separator}{method}" if arm and not arm.endswith(":") else arm + method

    def model(self, model: ModelId) -> str:
        """Returns a model's name for a sentence, where an arm's name alone stands for its plain mean."""
        arm, method = model
        if method == "mean" and arm and not arm.endswith(":") and model_name(model) not in self.labels:
            return self.of(arm)
        return self.full_name(model, "/")

    def pair(self, pair: Pair) -> str:
        """Returns a comparison as in `a against b`, without repeating what the two models share."""
        method, reference = pair
        if method[0] == reference[0] and model_name(reference) not in self.labels:
            return f"{self.full_name(method, '/')} against {self.of(reference[1])}"
        name = self.model if method[1] == reference[1] else partial(self.full_name, separator="/")
        return f"{name(method)} against {name(reference)}"

    def magnification(self, column: str | None, values: Iterable[str]) -> str:
        """Returns the word for what tells a patient's images apart. It is magnification only if the values look so."""
        if "magnification" in self.labels:
            return self.labels["magnification"]
        if column and column.casefold() != "magnification":
            return self.of(column)
        return "magnification" if all(map(MAGNIFICATION.fullmatch, values)) else "image type"
