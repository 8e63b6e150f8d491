"""One thing that should worry the reader."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Concern:
    text: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()
