"""The values of a config as people type them, and the small sections that hold keys of their own."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path, location
from cvrunner.core.urls import as_typed
from cvrunner.sources.scaling import IntensityScale


def as_list(value: Any) -> list | tuple:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Spelt = BeforeValidator(lambda value: re.sub("[ -]", "_", value.strip().lower()) if isinstance(value, str) else value)
OneOrMore = BeforeValidator(as_list)
AsText = BeforeValidator(lambda value: value if value is None else str(value))
# A path in a bucket is that of its local copy, and is stored as its URL.
LocalPath = Annotated[Path, AfterValidator(location), PlainSerializer(as_typed, when_used="json")]
NoBucket = AfterValidator(local_path)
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


class NestedSettings(Settings):
    """These settings stand together under one key of the config."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return keyed(value, cls.__name__.lower()) if isinstance(value, dict) else value


def key_spelling(typed: object) -> str:
    return str(typed).lower().replace("-", "_").replace(" ", "_")


def keyed(document: dict, name: str) -> dict[str, Any]:
    """Returns the document with each key in lower case and underscores, however it was typed."""
    values: dict[str, Any] = {}
    for spelling, value in document.items():
        key = key_spelling(spelling)
        if key in values:
            raise InputError(f"{name} sets '{key}' twice.")
        values[key] = value
    return values


def located(problem: Any) -> str:
    """Returns one of pydantic's errors as text, with the key and the value that caused it."""
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']} (got {str(problem['input'])[:80]!r})"


class DeclaredComparison(Settings):
    """It names two methods to compare, each written `[BACKBONE/]METHOD`."""

    method: str = Field(description="`ARM/METHOD`. A bare method is the first arm's.")
    reference: str = Field(description="What it is compared with.")


class Intensity(NestedSettings):
    """Exactly one of these says how a file's values become 8-bit pixels."""

    depth: Literal[8, 10, 12, 14, 16] | None = Field(None, description="The bits that the values use.")
    window: tuple[float, float] | None = Field(
        None, description="`[LOW, HIGH]`: the values that become black and white."
    )
    percentiles: tuple[float, float] | None = Field(
        None, description="`[LOW, HIGH]`: the percentiles that become black and white."
    )

    @property
    def scale(self) -> IntensityScale:
        return IntensityScale(**self.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _is_one_scale(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("intensity needs exactly one of depth, window and percentiles")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("intensity.window is [LOW, HIGH]: the values that become black and white")
        if self.percentiles and not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("intensity.percentiles is [LOW, HIGH], from 0 to 100")
        return self
