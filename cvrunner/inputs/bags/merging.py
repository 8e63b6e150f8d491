"""Says which of a cohort's bags are read as one, under `merge_bags`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cvrunner.core.fingerprint import fingerprint
from cvrunner.sources.bag_manifest import BagManifest


@dataclass(frozen=True)
class MergedBags:
    """Each row stands for the merged bag that it is part of. Without merging, that is its own bag."""

    manifest: BagManifest
    bag_of: np.ndarray  # the number of each row's merged bag
    parts: list[np.ndarray]  # the rows of each merged bag

    @classmethod
    def of(cls, manifest: BagManifest, bag_of: np.ndarray | None = None) -> Self:
        bag_of = np.arange(len(manifest.bags)) if bag_of is None else bag_of
        order = np.lexsort((content_ranks(manifest), bag_of))
        return cls(manifest, bag_of, np.split(order, np.cumsum(np.bincount(bag_of))[:-1]))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.bag_of, self.manifest.sizes).astype(int)[self.bag_of]

    @property
    def means(self) -> np.ndarray:
        if len(self.parts) == len(self.bag_of):
            return self.manifest.means
        sums = pd.DataFrame(self.manifest.means * self.manifest.sizes[:, None]).groupby(self.bag_of).sum()
        return (sums.to_numpy()[self.bag_of] / self.sizes[:, None]).astype(np.float32)

    @property
    def hashes(self) -> np.ndarray:
        """A bag of one part has that part's hash."""
        own = np.array(self.manifest.hashes, object)
        merged = [own[rows[0]] if len(rows) == 1 else fingerprint(*own[rows]) for rows in self.parts]
        return np.array(merged, object)[self.bag_of]


def content_ranks(manifest: BagManifest) -> np.ndarray:
    """Returns the bags' ranks by size and then by mean, which, unlike their hashes, survive rounding."""
    return np.argsort(np.lexsort((np.array(manifest.hashes), manifest.means.mean(axis=1, dtype=float), manifest.sizes)))
