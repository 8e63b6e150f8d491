"""Prints numbers and names, and finds the rows of the result tables that sentences quote."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair, model_name

UNDEFINED = "undefined"
NOISE = 1e-11  # a smaller number is rounding error
ESTIMATE = ["estimate", "low", "high"]
CODE = re.compile("`([^`]+)`")  # a setting, a column or a file, within a sentence
MAGNIFICATION = re.compile(r"[x×]?\s*\d+([.,]\d+)?\s*[x×]?", re.IGNORECASE)


def number(value: float, digits: int = 3) -> str:
    return fixed(value, decimals(digits, value))


def fixed(value: float, digits: int) -> str:
    return UNDEFINED if np.isnan(value) else f"{value:z.{digits}f}".replace("-", "−").replace("inf", "∞")


def decimals(digits: int, *values: float) -> int:
    """Returns `digits`, or fewer for numbers in the tens and above, or more where even the largest is tiny.

    A measurement has the unit of the user's table, so its errors may be of any size.
    """
    largest = max((abs(value) for value in values if np.isfinite(value)), default=0)
    if largest < NOISE or (0.01 if digits == 3 else 0.5 / 10**digits) <= largest < 10:
        return digits
    magnitude = int(np.floor(np.log10(largest)))
    return max(min(digits, 2 - magnitude), 0) if magnitude > 0 else 1 - magnitude


def percent(share: float) -> str:
    return UNDEFINED if np.isnan(share) else f"{100 * share:.0f} %"


def estimate_and_interval(estimate: float, low: float, high: float, digits: int = 3) -> tuple[str, str]:
    """Prints both to the same decimals. The interval is empty where there is none."""
    # One far end, as of a likelihood ratio, must not round the estimate away.
    digits = max(decimals(digits, estimate, low, high), min(digits, decimals(digits, estimate)))
    return fixed(estimate, digits), "" if np.isnan(low) else f"{fixed(low, digits)} to {fixed(high, digits)}"


def with_interval(estimate: float, low: float, high: float, digits: int = 3) -> str:
    value, ends = estimate_and_interval(estimate, low, high, digits)
    return f"{value} ({ends})" if ends else value


def difference_digits(row: pd.Series) -> int:
    """Returns enough decimals that an interval around 0 does not read as 0."""
    width = row["high"] - row["low"]
    return int(np.clip(1 - np.floor(np.log10(width)), 3, 6)) if 0 < width < np.inf else 3


def difference_in_words(row: pd.Series) -> str:
    return with_interval(row["difference"], row["low"], row["high"], difference_digits(row))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def p_equals(p: float) -> str:
    """Returns a p-value for a sentence, as in `p = 0.042` or `p <0.001`."""
    return f"p {'' if p < 0.001 else '= '}{p_value(p)}"


def listed(words: Iterable[str]) -> str:
    """Joins words as in `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def capitalised(text: str) -> str:
    """Returns the text with a capital first letter. It changes no other, and leaves a name such as pT or p53."""
    return text if re.match(r"[a-z]{1,2}[A-Z\d]", text) else text[:1].upper() + text[1:]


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
