"""A study's own words for its rows and its units, such as slides and lesions."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Nouns:
    """Readers see `row` and `unit`, where the run's files and stored texts have `stored_row` and "unit"."""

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
