"""Sorts names by the values of the numbers in them."""

import re
from collections.abc import Iterable


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """Returns the distinct names, with 40X before 100X. Ties, such as S01 and S1, are sorted by their spelling."""
    return sorted(set(names), key=lambda name: (natural_value(name), name))


def natural_value(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
