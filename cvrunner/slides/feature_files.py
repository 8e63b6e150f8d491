"""A folder of features, laid out as CLAM's. A slide is done once its .h5 file has the key of all that decides it."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_csv, as_json, from_json
from cvrunner.core.store import Store
from cvrunner.slides.tiling import ScaledSlide

# Raise it when a change to this package alters which tiles are cut, or their pixels.
TILING_VERSION = 1
SETTINGS_FILE, SUMMARY_FILE = "embedding.json", "embedding.csv"
KEY, SLIDE = "cvrunner_key", "slide"  # attributes of an .h5 file


@dataclass(frozen=True)
class EmbeddingSettings:
    """What all the slides of a folder share. A model could tell slides apart by any difference in these."""

    backbone: str
    network: str  # a fingerprint of its weights, pooling and normalisation
    image_size: int
    mpp: float
    tile_size: int
    min_tissue: float
    precision: str
    tiling_version: int = TILING_VERSION

    @property
    def deciding(self) -> dict[str, object]:
        """Returns the settings that decide the features. The backbone's name does not, as a file may be renamed."""
        return {name: value for name, value in asdict(self).items() if name != "backbone"}

    def key(self, slide: ScaledSlide) -> str:
        return fingerprint(self.deciding, slide.content, slide.mpp)


@dataclass(frozen=True)
class SlideFiles:
    h5: str
    pt: str
    thumbnail: str

    @classmethod
    def of(cls, slide: ScaledSlide) -> Self:
        return cls(f"h5_files/{slide.name}.h5", f"pt_files/{slide.name}.pt", f"thumbnails/{slide.name}.jpg")


@dataclass(frozen=True)
class FeatureFolder:
    store: Store
    with_pt: bool = True

    def names(self, slide: ScaledSlide) -> list[str]:
        files = SlideFiles.of(slide)
        return [files.h5, files.thumbnail, *([files.pt] if self.with_pt else [])]

    def settings(self) -> EmbeddingSettings | None:
        """Returns the settings of the features that are here, or None if there are none."""
        stored = from_json(self.store.read(SETTINGS_FILE))
        if not any(self.store.path("h5_files").glob("*.h5")):
            return None
        with suppress(TypeError):
            return EmbeddingSettings(**stored)
        raise InputError(f"{self.store.root} holds features, but no {SETTINGS_FILE} of cvrunner. Choose another --out.")

    def require_alike(self, wanted: EmbeddingSettings) -> None:
        if (stored := self.settings()) and stored.deciding != wanted.deciding:
            before, now = asdict(stored), asdict(wanted)
            changes = [f"{name} {before[name]}, not {now[name]}" for name in before if before[name] != now[name]]
            raise InputError(f"{self.store.root} holds features made with {'; '.join(changes)}. Choose another --out.")

    def finished_tiles(self, slide: ScaledSlide, settings: EmbeddingSettings) -> int:
        """Returns the number of the slide's tiles if it is done, and otherwise 0."""
        import h5py

        if all(map(self.store.exists, self.names(slide))):
            with suppress(OSError, KeyError), h5py.File(self.store.path(SlideFiles.of(slide).h5)) as file:
                if file.attrs[KEY] == settings.key(slide):
                    return len(file["features"])
        return 0

    def save_settings(self, settings: EmbeddingSettings) -> None:
        self.store.write(SETTINGS_FILE, as_json(asdict(settings)))

    def save_summary(self, summary: pd.DataFrame) -> None:
        self.store.write(SUMMARY_FILE, as_csv(summary))


def slide_of(features: Path) -> Path | None:
    """Returns the slide that `cvrunner embed` made this .h5 file from, if that is still where it was."""
    import h5py

    with suppress(OSError, KeyError), h5py.File(features) as file:
        if KEY in file.attrs and (path := features.resolve().parents[1] / file.attrs[SLIDE]).is_file():
            return path.resolve()
    return None
