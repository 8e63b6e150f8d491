"""One row's files, each of which is read once for all arms."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cvrunner.cohort.scans import FILE, MASK, POINT_KEYS
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.sources.volumes.masks import read_mask
from cvrunner.sources.volumes.volume import Volume, read_volume

PERCENTILES = (0.5, 99.5)
# Percentiles are those of about so many voxels.
SAMPLED = 1_000_000


class Scan:
    def __init__(self, root: Path, row: Mapping[str, Any]) -> None:
        self._root, self._row = root, row
        self._read: dict[tuple, Any] = {}

    @property
    def name(self) -> Path:
        return self._root / self._row["image"]

    @property
    def point(self) -> tuple[float, ...]:
        return tuple(self._row[key] for key in POINT_KEYS)

    def volume(self, sequence: str) -> Volume:
        return self._once(("volume", sequence), lambda: read_volume(self._root / self._row[FILE + sequence]))

    def voxels_hash(self, sequence: str) -> str:
        return self._once(("hash", sequence), lambda: image_hash(self.volume(sequence).image))

    def percentiles(self, sequence: str) -> tuple[float, float]:
        """Returns the window of a sequence that has no other, from its own values without any padding."""

        def measure() -> tuple[float, float]:
            volume = self.volume(sequence)
            values = sitk.GetArrayViewFromImage(volume.image).ravel()
            values = values[:: len(values) // SAMPLED | 1]  # an odd step meets every column
            kept = values if volume.padding is None else values[values > volume.padding]
            low, high = np.percentile(kept if len(kept) else values, PERCENTILES)
            return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))

        return self._once(("percentiles", sequence), measure)

    def mask(self, sequences: Sequence[str], structure: Sequence[str]) -> sitk.Image:
        """Returns the union of these sequences' masks, or else of all the scan's, on the grid of the first."""
        files = {key.removeprefix(MASK): file for key, file in self._row.items() if key.startswith(MASK) and file}
        own = tuple(dict.fromkeys([files[each] for each in sequences if each in files] or files.values()))

        def read() -> sitk.Image:
            first, *others = (read_mask(self._root / file, self.volume(sequences[0]), structure) for file in own)
            for other in others:
                first |= other
            return first

        return self._once(("mask", sequences[0], own, *structure), read)

    def _once(self, key: tuple, make: Any) -> Any:
        if key not in self._read:
            self._read[key] = make()
        return self._read[key]


def image_hash(image: sitk.Image) -> str:
    """Returns a hash of the values and of the voxels' size, which survives a change of format or of origin."""
    values = sitk.GetArrayViewFromImage(image)
    of_slices = [bytes_fingerprint(each.astype(np.float32).tobytes()) for each in values]
    return fingerprint(values.shape, np.round(image.GetSpacing(), 3).tolist(), of_slices)
