"""Looks for the ways in which a cohort can leak or mislead."""

from dataclasses import dataclass

BACKBONE = "resnet50.a1_in1k"  # that measures the leak, unless another is named
SITE_CHECK = "Site"
SITES_KEPT_APART = "The folds keep these sites apart, so the scores are those at new sites. Say so in the paper."


@dataclass(frozen=True)
class Finding:
    check: str
    found: bool
    text: str
    checked: bool = True
    advice: str = ""  # where it depends on more than the name of the check

    @property
    def verdict(self) -> str:
        return "Found" if self.found else "Clear" if self.checked else "Skipped"
