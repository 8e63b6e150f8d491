"""A folder of features, laid out as CLAM's. A slide is done once its .h5 file has the key of all that decides it."""

import os
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_csv, as_json, from_json
from cvrunner.core.store import Store
from cvrunner.slides.tiling import ScaledSlide, Tiles, sampled_fingerprint

# Raise it when a change to this package alters which tiles are cut, or their pixels.
TILING_VERSION = 1
SETTINGS_FILE, SUMMARY_FILE = "embedding.json", "embedding.csv"
KEY, SLIDE, SLIDE_HASH = "cvrunner_key", "slide", "slide_hash"  # attributes of an .h5 file
MPP_AT_1X = 10  # the convention by which 0.5 microns a pixel is 20×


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
    weights_hash: str = ""  # earlier releases did not store it

    @property
    def deciding(self) -> dict[str, object]:
        """Returns the settings that decide the features.

        The backbone's name does not, as a file may be renamed, and `network` covers the weights.
        """
        return {name: value for name, value in asdict(self).items() if name not in ("backbone", "weights_hash")}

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


def slide_has_changed(features: Path, slide: Path) -> bool:
    """Returns whether this .h5 file says that it was made from a slide with other content than this one."""
    import h5py

    with suppress(OSError, KeyError), h5py.File(features, locking=False) as file:
        return bool(file.attrs[SLIDE_HASH] != sampled_fingerprint(slide))
    return False


class FeatureWriter(ExitStack):
    """Writes a slide's features as they arrive, so that they are never all in memory.

    The files appear with the last tile's features, and a writer that is closed before then leaves nothing.
    """

    def __init__(self, folder: FeatureFolder, slide: ScaledSlide, settings: EmbeddingSettings, tiles: Tiles) -> None:
        import h5py

        super().__init__()
        self._folder, self._names = folder, SlideFiles.of(slide)
        self._count, self._written = len(tiles.corners), 0
        self._spool = self.enter_context(TemporaryFile(dir=folder.store.root))  # noqa: SIM115
        self._file = self.enter_context(h5py.File(self._spool, "w"))
        place = os.path.relpath(slide.path.resolve(), folder.store.root.resolve())
        self._file.attrs.update({KEY: settings.key(slide), SLIDE: place, SLIDE_HASH: slide.content})
        self._file.attrs.update(
            backbone=settings.backbone, weights_hash=settings.weights_hash, network=settings.network
        )
        magnification = MPP_AT_1X / settings.mpp
        # All but the last two are TRIDENT's. It takes a tile's side at level 0 from the ratio of the magnifications.
        self._file.create_dataset("coords", data=tiles.corners).attrs.update(
            name=slide.name,
            patch_size=settings.tile_size,
            patch_size_level0=tiles.side,
            target_magnification=magnification,
            level0_magnification=magnification * tiles.side / settings.tile_size,
            level0_width=slide.size[0],
            level0_height=slide.size[1],
            overlap=0,
            mpp=settings.mpp,
            level0_mpp=slide.mpp,
        )

    def add(self, features: np.ndarray) -> None:
        stored = self._file.require_dataset("features", (self._count, features.shape[1]), np.float32)
        stored[self._written : self._written + len(features)] = features
        self._written += len(features)
        if self._written == self._count:
            with self:
                self._publish(stored.id.get_offset(), stored.shape)

    def _publish(self, offset: int, shape: tuple[int, int]) -> None:
        """Moves the files into the folder. The .h5 file comes last, because it marks the slide as done."""
        store = self._folder.store
        self._file.close()
        self._spool.flush()
        if self._folder.with_pt:
            import torch

            with TemporaryFile(dir=store.root) as tensor:
                torch.save(torch.from_numpy(np.memmap(self._spool, np.float32, "c", offset, shape)), tensor)
                store.write_from(self._names.pt, tensor)
        store.write_from(self._names.h5, self._spool)
