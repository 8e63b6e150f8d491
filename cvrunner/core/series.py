"""The names of results. A series is one method on one arm; the tables call the arm's column `backbone`."""

from collections.abc import Sequence

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest

Series = tuple[str, str]  # backbone, method
Pair = tuple[Series, Series]  # method, reference

# What stands in the `backbone` column for a method that uses two arms, and for the arms chosen inside each fold
PAIR = "pair"
SELECTED = ("primary", "secondary")


def series_name(series: Series) -> str:
    """`[RUN:][BACKBONE/]METHOD`; where sources are compared, the backbone begins with its source's name."""
    backbone, method = series
    return f"{backbone}/{method}" if backbone and not backbone.endswith(":") else backbone + method


def find_series(text: str, series: Sequence[Series], primary: str | None = None) -> Series:
    """Resolves `[RUN:][BACKBONE/]METHOD`. A bare method that several backbones have is the primary's."""

    def spellings(each: Series) -> set[str]:
        run, _, backbone = each[0].partition(":")
        return {name.casefold() for name in (series_name(each), each[1], f"{run}:{each[1]}", f"{backbone}/{each[1]}")}

    found = [each for each in series if series_name(each) == text.strip()]
    found = found or [each for each in series if text.strip().casefold() in spellings(each)]
    found = [each for each in found if each[0] == primary] or found
    if not found:
        names = [*map(series_name, series), *(method for _, method in series)]
        raise InputError(f"There are no results called '{text}'. {nearest(text, names)}")
    if len(found) > 1:
        raise InputError(f"'{text}' could mean any of: {', '.join(map(series_name, found))}. Write one in full.")
    return found[0]
