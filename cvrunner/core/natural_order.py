"""The order in which people expect names."""

import re
from collections.abc import Iterable


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """The distinct names, with 40X before 100X. Names of equal value, such as S01 and S1, go by their spelling."""
    return sorted(set(names), key=lambda name: (natural_value(name), name))


def natural_value(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
