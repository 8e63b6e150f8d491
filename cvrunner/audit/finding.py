"""The result of one check."""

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
