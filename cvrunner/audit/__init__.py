"""Looks for the ways in which a cohort can leak or mislead."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    check: str
    found: bool
    text: str
    checked: bool = True

    @property
    def verdict(self) -> str:
        return "Found" if self.found else "Clear" if self.checked else "Skipped"
