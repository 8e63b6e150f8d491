"""A concern, in the form that the terminal prints and in the form that may be shared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Concern:
    """The page and the Word file show `text`. The terminal shows `text_with_ids` in its place, where there is one."""

    text: str
    advice: str = ""
    text_with_ids: str = ""

    def __str__(self) -> str:
        return f"{self.text_with_ids or self.text} {self.advice}".strip()
