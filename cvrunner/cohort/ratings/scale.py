"""Turns ratings into numbers that rise with suspicion, and says which of them count as positive."""

from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.covariates import NUMBER
from cvrunner.cohort.labels import STANDARD_LABELS, labels_with_rows, normalise_label
from cvrunner.cohort.measurements import numbers_by_row
from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted, truncated_list

YES_AND_NO = STANDARD_LABELS | {"n": 0, "y": 1, "absent": 0, "present": 1}


@dataclass(frozen=True)
class RatingScale:
    """It describes the ratings that were given. Without a `threshold`, there is no sensitivity or specificity."""

    lowest: str
    highest: str
    levels: int  # how many different ratings were given
    threshold: float | None = None  # ratings from this number up are positive
    threshold_name: str = ""

    @property
    def is_graded(self) -> bool:
        """Yes and no give one point and no curve, so they have no AUROC."""
        return self.levels > 2


def read_scale(cells: pd.Series, options: ReaderOptions) -> tuple[pd.Series, RatingScale]:
    """Returns the number of each rating, none of which is blank, and their scale."""
    words = cells.map({cell: normalise_label(cell) for cell in cells.unique()})
    wanted = None if options.positive_rating is None else normalise_label(options.positive_rating)
    threshold: float | None
    if positions := _positions(words, wanted, options):
        values, threshold = words.map(positions).astype(float), positions.get(wanted) if wanted else None
    else:
        values, threshold = _numbers(words), _number(wanted) if wanted else None
    names = dict(zip(values, words, strict=True))
    if len(names) < 2:
        raise InputError(f"Every rating is '{words.iloc[0]}', so there is nothing to measure.")
    lowest, highest = min(names), max(names)
    if wanted and (threshold is None or not lowest < threshold <= highest):
        raise InputError(
            f"--positive-rating {wanted} does not divide the ratings, which run from '{names[lowest]}' to "
            f"'{names[highest]}'. It names the lowest rating that counts as positive."
        )
    if threshold is None and len(names) == 2:
        if not positions:
            raise InputError(
                f"The ratings are {quoted(names.values())}. Say which is positive, with --positive-rating."
            )
        threshold = highest
    name = "" if threshold is None else names.get(threshold, wanted or "")
    return values, RatingScale(names[lowest], names[highest], len(names), threshold, name)


def _positions(words: pd.Series, wanted: str | None, options: ReaderOptions) -> dict[str, int]:
    """Returns the rank of each word, or nothing if the ratings are to be read as numbers."""
    found = set(words)
    if options.rating_scale:
        parts = (part for name in options.rating_scale for part in _listed(name, found))
        scale = [word for word in map(normalise_label, parts) if word]
        if len(set(scale)) < len(scale):
            raise InputError(f"--rating-scale names a rating twice: {truncated_list(scale, 20)}.")
        if len(unknown := words[~words.isin(scale)]):
            raise InputError(f"--rating-scale has {truncated_list(scale, 20)}, but not {labels_with_rows(unknown)}.")
        return {word: rank for rank, word in enumerate(scale, 1)}
    if len(found) == 2 and wanted in found:
        return {word: int(word == wanted) for word in found}
    if found <= set(YES_AND_NO):
        return YES_AND_NO
    if all(_number(word) is not None for word in found):
        return {}
    strays = words[[_number(word) is None for word in words]]
    advice = "Say which is positive, with --positive-rating." if len(found) == 2 else (
        "Correct them, or list all ratings from the least suspicious to the most, as in --rating-scale 1,2,3,4a,4b,5."
    )  # fmt: skip
    raise InputError(f"These ratings are not numbers: {labels_with_rows(strays)}. {advice}")


def _number(word: str) -> float | None:
    text = word.removesuffix("%").strip()
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def _numbers(words: pd.Series) -> pd.Series:
    """Reads `80 %` as 80. Beside it, a bare 0.8 may be a spreadsheet's way to store the same, so that is refused."""
    values = numbers_by_row(pd.Series(words.str.removesuffix("%").str.strip(), name="rating"), "Correct them.")
    is_bare = ~words.str.endswith("%")
    if not is_bare.all() and len(shares := words[is_bare & values.between(0, 1, "neither")]):
        raise InputError(f"Some ratings are in per cent, but not {labels_with_rows(shares)}. Write them all alike.")
    return values


def _listed(text: str, found: set[str]) -> list[str]:
    """Splits a flag's value at its commas, unless they are part of a rating."""
    return [text] if normalise_label(text) in found else text.split(",")
