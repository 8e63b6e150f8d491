"""The names of results. A series is one method on one arm; the tables call the arm's column `backbone`."""

from collections.abc import Sequence
from typing import Literal

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest

ModelId = tuple[str, str]  # backbone, method
Pair = tuple[ModelId, ModelId]  # method, reference

# What stands in the `backbone` column for a method that uses two arms, and for the arms chosen inside each fold
PAIR = "pair"
SELECTED = ("primary", "secondary")


def model_name(series: ModelId) -> str:
    """`[RUN:][BACKBONE/]METHOD`; where sources are compared, the backbone begins with its source's name."""
    backbone, method = series
    return f"{backbone}/{method}" if backbone and not backbone.endswith(":") else backbone + method


def find_model(text: str, series: Sequence[ModelId], primary: str | None = None) -> ModelId:
    """Resolves `[RUN:][BACKBONE/]METHOD`. A bare method that several backbones have is the primary's."""

    def spellings(each: ModelId) -> set[str]:
        run, _, backbone = each[0].partition(":")
        return {name.casefold() for name in (model_name(each), each[1], f"{run}:{each[1]}", f"{backbone}/{each[1]}")}

    found = [each for each in series if model_name(each) == text.strip()]
    found = found or [each for each in series if text.strip().casefold() in spellings(each)]
    found = [each for each in found if each[0] == primary] or found
    if not found:
        names = [*map(model_name, series), *(method for _, method in series)]
        raise InputError(f"There are no results called '{text}'. {nearest(text, names)}")
    if len(found) > 1:
        raise InputError(f"'{text}' could mean any of: {', '.join(map(model_name, found))}. Write one in full.")
    return found[0]


Design = Literal["cv", "fixed-split"]
