"""Finds a study's own words for its rows and its units in its `labels`, and in the names of its columns."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.nouns import Nouns
from cvrunner.config.config import Config
from cvrunner.core.units import units_of

# Each noun, and the words of a column's name that stand for it. All of them form their plural with an s.
ROW_NOUNS = {
    "tile": "tiles?|patch(es)?",
    "slide": "slides?|wsis?|svs",
    "photograph": "photo(graph)?s?",
    "radiograph": "radiographs?|x ?rays?|cxrs?",
    "mammogram": "mammograms?",
    "scan": "scans?",
}
UNIT_NOUNS = {
    **{noun: f"{noun}s?" for noun in ("lesion", "nodule", "tumour", "tumor", "eye", "knee", "hip", "breast", "core")},
    **{noun: f"{noun}s?" for noun in ("specimen", "sample", "visit")},
    "side": "sides?|laterality",
    "examination": "exam(ination)?s?|study|accession",
    **ROW_NOUNS,
}


def nouns_of(config: Config, images: pd.DataFrame, stored_row: str, is_of_slides: bool = False) -> Nouns:
    """Returns the nouns of a cohort's rows. A unit is called a patient where no patient has two."""
    row, units = _row_noun(config, stored_row, is_of_slides), len(units_of(images))
    if units == images["patient"].nunique():
        return Nouns(stored_row, row)
    unit = unit_noun(config.unit, config.labels)
    if units == len(images) and unit == "unit" and {*config.unit} <= {"image", config.image_column}:
        unit = row
    return Nouns(stored_row, row, "unit" if unit == row and units < len(images) else unit)


def describe_cohort(config: Config, cohort: Cohort) -> list[str]:
    """Returns the terminal's lines on a cohort, in the study's own nouns."""
    return cohort.describe(nouns_of(config, cohort.images, cohort.row_noun))


def _row_noun(config: Config, stored_row: str, is_of_slides: bool) -> str:
    """Returns the word of `labels`, or else that in the name of the column of files, or else the stored one."""
    given = all(arm.name != "image" for arm in config.arms) and config.labels.get("image")
    if stored_row not in ("image", "bag"):  # any other says what it is already
        return given or stored_row
    named = _noun_in([config.image_column or ""], ROW_NOUNS)
    # A scan's file is read as many images, so there the column does not name a row.
    named = "" if (named, stored_row) == ("scan", "image") else named
    return given or named or ("slide" if is_of_slides and stored_row == "bag" else stored_row)


def unit_noun(columns: Iterable[str], labels: Mapping[str, str]) -> str:
    """Returns the word of `labels`, or else that in the name of a column of --unit, or else "unit"."""
    columns = list(columns)
    return labels.get("unit") or (_noun_in(columns, UNIT_NOUNS) if len(columns) == 1 else "") or "unit"


def _noun_in(columns: Iterable[str], nouns: Mapping[str, str]) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", " ".join(columns)).lower()
    return next((noun for noun, pattern in nouns.items() if re.search(rf"\b({pattern})\b", words)), "")
