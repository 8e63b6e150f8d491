"""What the config's models share: strict keys, and values as people type them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path


def as_list(value: Any) -> list | tuple:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(as_list)
AsText = BeforeValidator(lambda value: value if value is None else str(value))
LocalPath = Annotated[Path, AfterValidator(local_path)]
Words = Annotated[list[Annotated[str, AsText]], OneOrMore]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    def with_absolute_paths(self) -> Self:
        """Returns these settings with paths that mean the same from any working directory."""

        def absolute(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(absolute, value))
            if isinstance(value, Settings):
                return value.with_absolute_paths()
            return value.absolute() if isinstance(value, Path) else value

        return self.model_copy(update={key: absolute(getattr(self, key)) for key in self.model_fields_set})


class Section(Settings):
    """A section holds the settings under one key of the config."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return keyed(value, cls.__name__.lower()) if isinstance(value, dict) else value


def keyed(document: dict, name: str) -> dict[str, Any]:
    """Returns the document with each key in lower case and underscores, however it was typed."""
    values: dict[str, Any] = {}
    for spelling, value in document.items():
        key = str(spelling).lower().replace("-", "_").replace(" ", "_")
        if key in values:
            raise InputError(f"{name} sets '{key}' twice.")
        values[key] = value
    return values


def located(problem: Any) -> str:
    """Returns one of pydantic's errors as text, with the key and the value that caused it."""
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']} (got {str(problem['input'])[:80]!r})"
