"""The lines of a config that `init` writes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cvrunner.core.phrases import printable

GUESS, TO_DO = "GUESS", "TO DO"
PLAIN_TEXT = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)\Z)[A-Za-z/][\w./-]*( [\w./-]+)*")


@dataclass(frozen=True)
class Entry:
    """An entry is one key of the config, with the reason for its value."""

    key: str
    value: Any
    reason: str = ""
    mark: str = ""
    is_active: bool = True  # or else commented out

    @classmethod
    def guess(cls, key: str, value: Any, reason: str) -> Self:
        return cls(key, value, reason, GUESS)

    @classmethod
    def to_do(cls, key: str, example: Any, reason: str) -> Self:
        return cls(key, example, reason, TO_DO, is_active=False)

    @property
    def is_open(self) -> bool:
        return self.mark == TO_DO

    @property
    def line(self) -> str:
        setting = f"{'' if self.is_active else '# '}{self.key}: {as_yaml(self.value)}"
        comment = " ".join(printable(": ".join(filter(None, [self.mark, self.reason]))).split())
        return f"{setting:<32}  # {comment}" if comment else setting


def as_yaml(value: Any) -> str:
    """Returns a value on one line, in quotes wherever YAML would take its text for anything else."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, Path):
        return as_yaml(str(value))
    if isinstance(value, str):
        return value if PLAIN_TEXT.fullmatch(value) else json.dumps(value, ensure_ascii=not value.isprintable())
    return json.dumps(value)
