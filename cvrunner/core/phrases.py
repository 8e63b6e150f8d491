"""Text for people to read: the phrases that messages share, and the natural order of names."""

import math
import re
from collections.abc import Iterable
from difflib import get_close_matches

from cvrunner.core.urls import with_urls

# Control characters but for the line break, and the marks that turn the direction of text
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
MAX_PROBLEMS = 500  # of one kind, in one message
MIN_SIMILARITY = 0.7  # one wrong letter of four is near
MIN_PREFIX, MAX_CHOICES = 3, 15


def printable(text: str) -> str:
    """Returns the text with each character that a terminal would obey escaped, as in `\\x1b`, and buckets as URLs."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), with_urls(text))


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """Returns a sentence that suggests a valid word near to `word`. If none is near, it lists them if they are few."""
    spellings, typed = {option.lower(): option for option in valid}, word.lower()
    longer = sorted((each for each in spellings if len(typed) >= MIN_PREFIX and each.startswith(typed)), key=len)
    if near := get_close_matches(typed, spellings, n=1, cutoff=MIN_SIMILARITY) or longer:
        return f"Did you mean '{spellings[near[0]]}'?"
    if not 0 < len(spellings) <= MAX_CHOICES:
        return ""
    return f"Choose from {truncated_list(map(repr, spellings.values()), MAX_CHOICES)}."


def in_groups(groups: int, patients: int) -> str:
    """Returns the words that follow a count of patients, as in ` in 46 groups`, or none if each is a group alone."""
    return "" if groups == patients else f" in {counted(groups, 'group')}"


def truncated_list(names: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    """Returns the first few names, and says how many more there are."""
    listed = [str(name).replace("\n", r"\n") for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more


def quoted(words: Iterable[str]) -> str:
    return truncated_list(f"'{word}'" for word in sorted(words))


def truncated_lines(lines: Iterable[str], most: int = MAX_PROBLEMS) -> list[str]:
    """Returns the first lines, and a last one that counts the rest."""
    listed = list(lines)
    return [*listed[:most], f"and {len(listed) - most:,} more like that"] if len(listed) > most else listed


def bullets(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {line}".rstrip() for line in lines)])


def by_reason(refused: dict[str, str]) -> list[str]:
    """Returns a line for each reason, after the names of what it stopped."""
    reasons = dict.fromkeys(refused.values())
    return [f"{truncated_list(name for name in refused if refused[name] == each)}: {each}" for each in reasons]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def plain_number(value: float) -> str:
    """Returns a number to four significant digits, or as a whole one, without an exponent."""
    decimals = max(3 - math.floor(math.log10(abs(value))), 0) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """Returns the distinct names, with 40X before 100X. Ties, such as S01 and S1, are sorted by their spelling."""
    return sorted(set(names), key=lambda name: (natural_value(name), name))


def natural_value(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
