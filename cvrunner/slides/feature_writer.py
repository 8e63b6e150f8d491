"""Writes a slide's features as they arrive, so that they are never all in memory."""

import os
from contextlib import ExitStack
from tempfile import TemporaryFile

import numpy as np

from cvrunner.slides.feature_files import KEY, SLIDE, EmbeddingSettings, FeatureFolder, SlideFiles
from cvrunner.slides.tiling import ScaledSlide
from cvrunner.slides.tissue import Tiles

MPP_AT_1X = 10  # the convention by which 0.5 microns a pixel is 20×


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
        self._file.attrs.update({KEY: settings.key(slide), SLIDE: place, "backbone": settings.backbone})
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
