"""What the config's models share: strict keys, and values as people type them."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from cvrunner.core.errors import InputError


def as_list(value: Any) -> list | tuple:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(as_list)
AsText = BeforeValidator(lambda value: value if value is None else str(value))
# Path's own method fails on a name such as `~$table.csv`.
HomePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111
Words = Annotated[list[Annotated[str, AsText]], OneOrMore]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class Section(Settings):
    """Settings under one key of the config."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return keyed(value, cls.__name__.lower()) if isinstance(value, dict) else value


def keyed(document: dict, name: str) -> dict[str, Any]:
    """With each key in lower case and underscores, however it was typed."""
    values: dict[str, Any] = {}
    for spelling, value in document.items():
        key = str(spelling).lower().replace("-", "_").replace(" ", "_")
        if key in values:
            raise InputError(f"{name} sets '{key}' twice.")
        values[key] = value
    return values


def located(problem: Any) -> str:
    """One of pydantic's errors, with the key and the value that caused it."""
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']} (got {str(problem['input'])[:80]!r})"
