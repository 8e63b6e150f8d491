"""Finds a study's own words for its rows and its units, such as slides and lesions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cvrunner.runs.record import RunRecord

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


@dataclass(frozen=True)
class Nouns:
    """The report prints `row` and `unit`, where the run's files and stored texts have `stored_row` and "unit"."""

    stored_row: str = "image"
    row: str = "image"
    unit: str = "patient"

    def reworded(self, text: str) -> str:
        """Returns a stored sentence in these nouns. What follows a colon may name files, so it stays as it is."""
        head, colon, rest = text.partition(": ")
        nouns = {self.stored_row: self.row} | ({} if self.unit == "patient" else {"unit": self.unit})
        if not (nouns := {stored.lower(): own for stored, own in nouns.items() if stored != own}):
            return text

        def noun(found: re.Match[str]) -> str:
            article, word = found[1] or "", nouns[found[2].lower()]
            article = article and article[0] + ("n " if word[0] in "aeio" else " ")
            return article + (word.capitalize() if found[2][0].isupper() else word)

        # A bag of vectors is the field's own term, and the units of a network are not those of a patient.
        words = "|".join(map(re.escape, nouns))
        pattern = rf"(?i)(?<![\w`'/.-])(an? )?(?<!hidden )(?<!attention )({words})(?=s?\b(?![`/]|\.\w| of vec))"
        return re.sub(pattern, noun, head) + colon + rest


def row_noun(record: RunRecord, stored_row: str, labels: Mapping[str, str]) -> str:
    """Returns the word of `labels`, or else that in the name of the column of files, or else the stored one."""
    given = "image" not in record.arms and labels.get("image")  # which may be the name of an arm
    if stored_row not in ("image", "bag"):  # any other says what it is already
        return given or stored_row
    origins = (origin for arm in record.arms.values() for origin in arm.provenance.get("origins", {}).values())
    is_of_slides = stored_row == "bag" and any({"mpp", "magnification", "tile_microns"} & set(each) for each in origins)
    named = _noun_in([record.config.image_column or ""], ROW_NOUNS)
    # A scan's file is read as many images, so there the column does not name a row.
    named = "" if (named, stored_row) == ("scan", "image") else named
    return given or named or ("slide" if is_of_slides else stored_row)


def unit_noun(columns: Iterable[str], labels: Mapping[str, str]) -> str:
    """Returns the word of `labels`, or else that in the name of a column of --unit, or else "unit"."""
    columns = list(columns)
    return labels.get("unit") or (_noun_in(columns, UNIT_NOUNS) if len(columns) == 1 else "") or "unit"


def _noun_in(columns: Iterable[str], nouns: Mapping[str, str]) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", " ".join(columns)).lower()
    return next((noun for noun, pattern in nouns.items() if re.search(rf"\b({pattern})\b", words)), "")
