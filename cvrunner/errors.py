"""The two ways a command fails, and the phrases that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's data or settings are wrong. Raised before any training; exit status 2."""


class RunError(RuntimeError):
    """Work that started could not finish; exit status 1."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid word most like `word`."""
    spellings = {option.lower(): option for option in valid}
    return f"Did you mean '{spellings[get_close_matches(word.lower(), spellings, n=1, cutoff=0)[0]]}'?"


def some(names: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more


def bullets(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {line}" for line in lines)])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
