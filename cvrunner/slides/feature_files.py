"""A folder of features, laid out as CLAM's. A slide is done once its .h5 file has the key of all that decides it."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self
from zipfile import is_zipfile

import numpy as np
import pandas as pd

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_csv, as_json, from_json
from cvrunner.core.locks import hold_folder
from cvrunner.core.paths import location
from cvrunner.core.phrases import truncated_list
from cvrunner.core.store import Store
from cvrunner.core.urls import as_typed, url_of
from cvrunner.slides.slide_list import fetch_slides
from cvrunner.slides.tiling import ScaledSlide, Tiles, Tiling, sampled_fingerprint
from cvrunner.sources.bag_origin import MPP_AT_1X

# Raise it when a change to this package alters which tiles are cut, or their pixels.
TILING_VERSION = 2
SETTINGS_FILE, SUMMARY_FILE = "embedding.json", "embedding.csv"
KEY, SLIDE, SLIDE_HASH = "cvrunner_key", "slide", "slide_hash"  # attributes of an .h5 file
# `cv` looks in no folder whose name begins with a dot, and at no file with this ending.
LOCK, SCRATCH, SET_ASIDE = ".cvrunner-lock", ".cvrunner-scratch", "refused/{}.old"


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
    # Earlier releases stored none of these.
    weights_hash: str = ""
    min_saturation: float = Tiling.min_saturation
    min_contrast: float = Tiling.min_contrast
    keep_pen: bool = Tiling.keep_pen

    @property
    def tiling(self) -> Tiling:
        return Tiling(**{each.name: getattr(self, each.name) for each in fields(Tiling)})

    @property
    def deciding(self) -> dict[str, object]:
        """Returns the settings that decide the features.

        The backbone's name does not, as a file may be renamed, and `network` covers the weights.
        """
        return {name: value for name, value in asdict(self).items() if name not in ("backbone", "weights_hash")}

    def key(self, slide: ScaledSlide) -> str:
        return fingerprint(self.deciding, slide.content, slide.mpp, slide.tissue_hash)


@dataclass(frozen=True)
class SlideFiles:
    h5: str
    pt: str
    thumbnail: str

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(f"h5_files/{name}.h5", f"pt_files/{name}.pt", f"thumbnails/{name}.jpg")

    @property
    def features(self) -> tuple[str, str]:
        """Returns the files that `cv` would read. The .h5 file comes last, because it marks the slide as done."""
        return self.pt, self.h5


@dataclass(frozen=True)
class TileCount:
    tiles: int
    pen_tiles: int


@dataclass(frozen=True)
class FeatureFolder:
    store: Store
    with_pt: bool = True

    @property
    def scratch(self) -> Store:
        """This store holds the weights while a command runs. Everything in it is cvrunner's."""
        return Store(self.store.local.path(SCRATCH).absolute(), lambda name, first_bytes: True)

    def lock(self) -> AbstractContextManager:
        return hold_folder(self.store.root, self.store.local.path(LOCK), "Wait for it, or choose another --out.")

    def names(self, slide: ScaledSlide) -> list[str]:
        files = SlideFiles.of(slide.name)
        return [files.h5, files.thumbnail, *([files.pt] if self.with_pt else [])]

    def settings(self) -> EmbeddingSettings | None:
        """Returns the settings of the features that are here, or None if there are none."""
        stored = from_json(self.store.read(SETTINGS_FILE))
        features = SlideFiles.of("*").h5
        patterns = (self.store.root / each for each in (features, SET_ASIDE.format(features)))
        if not any(fnmatch.filter(buckets.names_in(pattern.parent), pattern.name) for pattern in patterns):
            return None
        with suppress(TypeError):
            return EmbeddingSettings(**stored)
        raise InputError(f"{self.store.root} holds features, but no {SETTINGS_FILE} of cvrunner. Choose another --out.")

    def require_alike(self, wanted: Mapping[str, object]) -> None:
        """Refuses if the features that are here were made with other values of these settings."""
        if stored := self.settings():
            before = asdict(stored)
            if any(stored.deciding.get(name, value) != value for name, value in wanted.items()):
                changes = (
                    f"{name} {before[name]}, not {now}" for name, now in wanted.items() if before[name] not in (now, "")
                )
                raise InputError(
                    f"{self.store.root} holds features made with {'; '.join(changes)}. Choose another --out."
                )

    def require_own_names(self, slides: Mapping[str, Path]) -> None:
        """Refuses if one of these names has the features of another slide, which an earlier command was given."""
        taken = []
        self.store.fetch(SlideFiles.of(name).h5 for name in slides)
        for name, path in slides.items():
            other = slide_of(features := self.store.path(SlideFiles.of(name).h5))
            if (
                other
                and other != path.resolve()
                and slide_has_changed(features, path)
                and not slide_has_changed(features, other)
            ):
                taken.append(f"{other} for {path}")
        if taken:
            raise InputError(
                f"{self.store.root} holds the features of other slides of the same names: {truncated_list(taken, 5)}. "
                "Rename those slides, or choose another --out."
            )

    def set_aside(self, names: Sequence[str]) -> list[str]:
        """Moves these slides' features to where `cv` does not look, and returns the slides that had any.

        They are not deleted, because a forgotten flag or a lost mount would otherwise cost all of their work.
        """
        moved = {file: name for name in names for file in SlideFiles.of(name).features if self.store.exists(file)}
        self._remove_truncated(self.store.changed(moved))
        for file in filter(self.store.exists, moved):
            self.store.move(file, SET_ASIDE.format(file))
        return list(dict.fromkeys(moved.values()))

    def reuse(self, slides: Sequence[ScaledSlide], settings: EmbeddingSettings) -> dict[ScaledSlide, TileCount]:
        """Returns the slides that are done, and deletes the others' outdated features, so that none outlasts a kill."""
        features = [file for slide in slides for file in SlideFiles.of(slide.name).features]
        for file in features:
            if self.store.exists(SET_ASIDE.format(file)) and not self.store.exists(file):
                self.store.move(SET_ASIDE.format(file), file)
        self._remove_truncated(changed := self.store.changed(features))
        self.store.require_free(changed)
        counts = {slide: self._stored_count(slide, settings) for slide in slides}
        self.store.remove(
            *(file for slide in slides if not counts[slide] for file in SlideFiles.of(slide.name).features)
        )
        return {slide: count for slide, count in counts.items() if count and self._is_complete(slide)}

    def _is_complete(self, slide: ScaledSlide) -> bool:
        paths = map(self.store.path, self.names(slide))
        return all(buckets.is_file(path) and not _is_truncated(path) for path in paths)

    def _remove_truncated(self, changed: Sequence[str]) -> None:
        """Deletes those of the files that were cut short. A file that was changed in any other way is the user's."""
        for name in changed:
            if _is_truncated(self.store.path(name)):
                self.store.adopt(name)
                self.store.remove(name)

    def _stored_count(self, slide: ScaledSlide, settings: EmbeddingSettings) -> TileCount | None:
        import h5py

        with (
            suppress(OSError, KeyError),
            h5py.File(self.store.path(SlideFiles.of(slide.name).h5), locking=False) as file,
        ):
            if file.attrs[KEY] == settings.key(slide):
                return TileCount(len(file["features"]), int(file.attrs["pen_tiles"]))
        return None

    def save_settings(self, settings: EmbeddingSettings) -> None:
        self.store.write(SETTINGS_FILE, as_json(asdict(settings)))

    def save_summary(self, summary: pd.DataFrame) -> None:
        self.store.write(SUMMARY_FILE, as_csv(summary))


def _is_truncated(path: Path) -> bool:
    """Returns whether a file begins as an .h5 or .pt file does, as far as it goes, but does not end as one."""
    import h5py

    with path.open("rb") as file:
        start = file.read(4)
    if b"PK\x03\x04".startswith(start):
        return not is_zipfile(path)
    if b"\x89HDF".startswith(start):
        with suppress(OSError), h5py.File(path, locking=False):
            return False
        return True
    return False


def slide_of(features: Path) -> Path | None:
    """Returns the slide that `cvrunner embed` made this .h5 file from, if that is still where it was."""
    import h5py

    with suppress(OSError, KeyError, InputError, buckets.BucketError), h5py.File(features, locking=False) as file:
        place = file.attrs[SLIDE] if KEY in file.attrs else ""
        path = location(place) if "://" in place else features.resolve().parents[1] / place
        if buckets.is_file(path):
            fetch_slides([path])
            return path.resolve()
    return None


def _place_of(slide: Path, folder: Store) -> str:
    """Returns a slide's path from the folder, so that the two may move together, unless either lies in a bucket."""
    if url_of(slide) or folder.is_in_bucket:
        return as_typed(slide.resolve())
    return os.path.relpath(slide.resolve(), folder.root.resolve())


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
        self._folder, self._names = folder, SlideFiles.of(slide.name)
        self._count, self._written = len(tiles.corners), 0
        self._spool = self.enter_context(TemporaryFile(dir=folder.store.root))  # noqa: SIM115
        self._file = self.enter_context(h5py.File(self._spool, "w"))
        place = _place_of(slide.path, folder.store)
        self._file.attrs.update(
            {KEY: settings.key(slide), SLIDE: place, SLIDE_HASH: slide.content, "pen_tiles": tiles.pen_tiles}
        )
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
            overlap=tiles.overlap,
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
