"""Settles from an arm's settings how each scan becomes the input of its network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.scans import ONLY
from cvrunner.config.training import Training
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import quoted
from cvrunner.inputs.volumes.views import AllSlices, LargestSlice, ThreePlanes, View, WholeVolume

# Raise it when a change to reading or resampling alters what a network is shown.
VOLUMES_VERSION = 1
DEFAULT_SIZE = (64, 64, 64)
DEFAULT_MARGINS = {"mask": 10.0, "point": 32.0, "none": 0.0}  # in millimetres
SLICE_VIEWS = {"all": AllSlices, "largest": LargestSlice, "three_planes": ThreePlanes}

Window = tuple[float, float] | None  # None stands for the scan's own percentiles


@dataclass(frozen=True)
class Preparation:
    channels: tuple[tuple[str, Window], ...]  # each with its sequence
    view: View
    crop: str  # to the mask, to the point, or none
    margin: float
    focus: str  # the mask or the point, through which single slices pass; none if there is neither
    structure: tuple[str, ...]

    @classmethod
    def of(cls, settings: Training, sequences: Sequence[str], is_volume: bool, focus: str) -> "Preparation":
        """`settings` have been settled. `sequences` are the cohort's, which an arm takes if it names no channels."""
        spelt = {normalise_label(name): name for name in sequences}
        named = [(each.sequence, each.window) for each in settings.channels] or [(name, None) for name in sequences]
        if len(sequences) > 1 and not all(name for name, _ in named):
            raise InputError(f"The scans have the sequences {', '.join(sequences)}, so each channel must name its own.")
        if unknown := [name for name, _ in named if name and normalise_label(name) not in spelt]:
            raise InputError(f"`channels` names {quoted(unknown)}, but the table's sequences are {quoted(sequences)}.")
        channels = tuple(
            (spelt[normalise_label(name)] if name else sequences[0], window or settings.window)
            for name, window in named
        )
        view: View
        if is_volume:
            view = WholeVolume(settings.spacing, settings.size or DEFAULT_SIZE)
        else:
            view = SLICE_VIEWS[settings.slices or "all"](
                settings.spacing, settings.image_size, settings.plane or "axial"
            )
        crop = settings.crop or "none"
        margin = DEFAULT_MARGINS[crop] if settings.crop_margin is None else settings.crop_margin
        focus = focus if view.needs_focus else "none"
        return cls(channels, view, crop, margin, focus, tuple(settings.structure) if "mask" in (crop, focus) else ())

    @property
    def sequences(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.channels))

    @property
    def uses_mask(self) -> bool:
        return "mask" in (self.crop, self.focus)

    @property
    def uses_point(self) -> bool:
        return "point" in (self.crop, self.focus)

    @property
    def key(self) -> str:
        return fingerprint(VOLUMES_VERSION, type(self.view).__name__, asdict(self))

    def describe(self) -> list[str]:
        """Returns the sentences of the methods text."""
        mask = f"the mask of {' and '.join(self.structure)}" if self.structure else "the mask"
        is_centred = self.view.is_volume and self.view.spacing
        regions = {
            "mask": mask if is_centred else f"the box around {mask}, with a margin of {self.margin:g} mm",
            "point": "the point" if is_centred else f"a cube of {2 * self.margin:g} mm around the point",
            "none": "its middle" if is_centred else "the whole scan",
        }
        focus = f"the largest section of {mask}" if self.focus == "mask" else "the point"
        channels = "; ".join(_channel_in_words(*each) for each in self.channels)
        grid = ", on the first one's grid" if self.sequences[1:] else ""
        scaled = f"The channels were {channels}{grid}." if self.channels[1:] else f"The input was {channels}."
        return [self.view.describe(regions[self.crop], focus), scaled]


def _channel_in_words(sequence: str, window: Window) -> str:
    name = "the scan" if sequence == ONLY else f"the sequence {sequence}"
    if window:
        return f"{name}, in the window from {window[0]:g} to {window[1]:g}".replace(" -", " −")
    return f"{name}, scaled between its own percentiles 0.5 and 99.5"
