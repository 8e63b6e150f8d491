"""The config's keys that hold keys of their own, apart from the arms and the search."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cvrunner.config.fields import Section, Settings
from cvrunner.sources.scaling import IntensityScale


class DeclaredComparison(Settings):
    """It names two methods to compare, each written `[BACKBONE/]METHOD`."""

    method: str
    reference: str


class Intensity(Section):
    """Exactly one of these says how a file's values become 8-bit pixels."""

    depth: Literal[8, 10, 12, 14, 16] | None = None
    window: tuple[float, float] | None = None
    percentiles: tuple[float, float] | None = None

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


class OperatingPoint(Section):
    """Exactly one of these says how each fold chooses its threshold. The bare word `youden` stands for the third."""

    sensitivity: float | None = Field(None, gt=0, le=1)
    specificity: float | None = Field(None, gt=0, le=1)
    youden: Literal[True] | None = None
    threshold: float | None = Field(None, gt=0, lt=1)

    @property
    def criterion(self) -> tuple[str, float]:
        ((kind, value),) = self.model_dump(exclude_none=True).items()
        return kind, float(value)

    @model_validator(mode="before")
    @classmethod
    def _bare_word(cls, value: Any) -> Any:
        return {"youden": True} if isinstance(value, str) and value.strip().lower() == "youden" else value

    @model_validator(mode="after")
    def _is_one_target(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("operating_point needs exactly one of sensitivity, specificity, youden and threshold")
        return self
