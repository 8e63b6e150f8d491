"""Numbers in words, and the rows of the result tables that sentences quote."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair

if TYPE_CHECKING:
    from cvrunner.report.results import Results

UNDEFINED = "undefined"
ESTIMATE = ["estimate", "low", "high"]


def number(value: float, digits: int = 3) -> str:
    return UNDEFINED if np.isnan(value) else f"{value:z.{digits}f}".replace("-", "−").replace("inf", "∞")


def percent(share: float) -> str:
    return UNDEFINED if np.isnan(share) else f"{100 * share:.0f} %"


def with_interval(estimate: float, low: float, high: float, digits: int = 3) -> str:
    interval = "" if np.isnan(low) else f" ({number(low, digits)} to {number(high, digits)})"
    return number(estimate, digits) + interval


def difference_digits(row: pd.Series) -> int:
    """Enough that an interval about 0 does not read as 0."""
    width = row["high"] - row["low"]
    return int(np.clip(1 - np.floor(np.log10(width)), 3, 6)) if 0 < width < np.inf else 3


def difference_in_words(row: pd.Series) -> str:
    return with_interval(row["difference"], row["low"], row["high"], difference_digits(row))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def listed(words: Iterable[str]) -> str:
    """As in `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it keeps the capitals that follow."""
    return text[:1].upper() + text[1:]


def pair_of(row: pd.Series) -> Pair:
    return (row["backbone"], row["method"]), (row["reference_backbone"], row["reference_method"])


def rows_of(table: pd.DataFrame, series: ModelId) -> pd.DataFrame:
    return table[(table["backbone"] == series[0]) & (table["method"] == series[1])]


def metric_of(results: "Results", series: ModelId, metric: str) -> pd.Series:
    own = rows_of(results.metrics, series)
    return own[own["metric"] == metric].iloc[0]
