"""The settings by which an arm cuts its network's input out of a scan."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cvrunner.config.fields import AsText, NestedSettings, OneOrMore, Settings, Spelt, Words, as_list
from cvrunner.core.phrases import did_you_mean

# In Hounsfield units
WINDOWS = {
    "brain": (0, 80),
    "liver": (-15, 135),
    "soft_tissue": (-160, 240),
    "mediastinum": (-125, 225),
    "lung": (-1350, 150),
    "bone": (-500, 1300),
}
MAX_CHANNELS, MAX_SIDE, MAX_VOXELS = 16, 1024, 2**26


def _spelt(text: str) -> str:
    return re.sub("[ -]", "_", text.strip().lower())


def _named_window(value: Any) -> Any:
    if isinstance(value, str) and _spelt(value) not in WINDOWS:
        raise ValueError(f"a window is [LOW, HIGH] or a name, and not '{value}'. {did_you_mean(value, WINDOWS)}")
    return WINDOWS[_spelt(value)] if isinstance(value, str) else value


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("a window is [LOW, HIGH], the values that become black and white, and not a width and level")
    return window


def _for_each_axis(value: Any) -> Any:
    return None if value is None else given * 3 if len(given := list(as_list(value))) == 1 else given


Window = Annotated[tuple[float, float], BeforeValidator(_named_window), AfterValidator(_rising)]
ForEachAxis = BeforeValidator(_for_each_axis)
Millimetres = Annotated[float, Field(ge=0.01, le=100)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Channel(NestedSettings):
    """A channel is one sequence under one window. Either may stand alone, and the other is then the arm's."""

    sequence: Annotated[str | None, AsText] = Field(None, description="The channel's sequence.")
    window: Window | None = Field(None, description="The channel's window.")

    @model_validator(mode="before")
    @classmethod
    def _alone(cls, value: Any) -> Any:
        is_window = isinstance(value, list | tuple) or (isinstance(value, str) and _spelt(value) in WINDOWS)
        return value if isinstance(value, dict) else {"window" if is_window else "sequence": value}


class VolumeSettings(Settings):
    """docs/volumes.md explains each key. The three axes run from right to left, front to back, and foot to head."""

    slices: Annotated[Literal["all", "largest", "three_planes"] | None, Spelt] = Field(
        None, description="What a 2-D backbone sees: `all`, `largest` or `three_planes`."
    )
    plane: Annotated[Literal["axial", "coronal", "sagittal"] | None, Spelt] = Field(
        None, description="The plane of the slices: `axial` (the default), `coronal` or `sagittal`."
    )
    spacing: Annotated[tuple[Millimetres, Millimetres, Millimetres] | None, ForEachAxis] = Field(
        None, description="The voxel size in millimetres. Default: the crop fills the input."
    )
    size: Annotated[tuple[Side, Side, Side] | None, ForEachAxis] = Field(
        None, description="A 3-D network's voxels along each axis. Default: 64."
    )
    window: Window | None = Field(
        None, description="`[LOW, HIGH]`, or a name such as `lung`. Default: the scan's own percentiles."
    )
    channels: Annotated[list[Channel], OneOrMore] = Field(
        [], max_length=MAX_CHANNELS, description="Sequences, windows, or both. Default: every sequence."
    )
    structure: Words = Field([], description="The names or labels that make the mask.")
    crop: Annotated[Literal["mask", "point", "none"] | None, Spelt] = Field(
        None, description="What the input is cropped to: `mask`, `point` or `none`."
    )
    crop_margin: float | None = Field(
        None, ge=0, le=1000, description="The crop's margin in millimetres. Default: 10, or 32 around a point."
    )

    @model_validator(mode="after")
    def _is_of_a_size(self) -> Self:
        if self.size and self.size[0] * self.size[1] * self.size[2] > MAX_VOXELS:
            raise ValueError(f"size has more than {MAX_VOXELS:,} voxels, which is the limit")
        return self

    @property
    def sequences(self) -> list[str]:
        """Its channels name these."""
        return list(dict.fromkeys(each.sequence for each in self.channels if each.sequence))


VOLUME_KEYS = tuple(VolumeSettings.model_fields)
