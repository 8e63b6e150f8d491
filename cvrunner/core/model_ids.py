"""The ids of models. A model is one method on one arm, and the tables name the arm's column `backbone`."""

from collections.abc import Sequence
from typing import Literal

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean

Design = Literal["cv", "fixed-split"]
ModelId = tuple[str, str]  # backbone, method
Pair = tuple[ModelId, ModelId]  # method, reference

# What stands in the `backbone` column for a method that uses two arms, and for the arms chosen inside each fold
PAIR = "pair"
SELECTED = ("primary", "secondary")


def model_name(model: ModelId) -> str:
    """Returns `[RUN:][BACKBONE/]METHOD`. Where runs are compared, the backbone begins with its run's name."""
    backbone, method = model
    return f"{backbone}/{method}" if backbone and not backbone.endswith(":") else backbone + method


def find_model(text: str, models: Sequence[ModelId], primary: str | None = None) -> ModelId:
    """Returns the model that `[RUN:][BACKBONE/]METHOD` names.

    A bare method that several arms have is the primary arm's.
    """

    def spellings(each: ModelId) -> set[str]:
        run, _, backbone = each[0].partition(":")
        return {name.casefold() for name in (model_name(each), each[1], f"{run}:{each[1]}", f"{backbone}/{each[1]}")}

    found = [each for each in models if model_name(each) == text.strip()]
    found = found or [each for each in models if text.strip().casefold() in spellings(each)]
    found = [each for each in found if each[0] == primary] or found
    if not found:
        names = [*map(model_name, models), *(method for _, method in models)]
        raise InputError(f"There are no results called '{text}'. {did_you_mean(text, names)}")
    if len(found) > 1:
        raise InputError(f"'{text}' could mean any of: {', '.join(map(model_name, found))}. Write one in full.")
    return found[0]
