"""Keeps each image's features under the hash of its pixels. Several runs may share one cache."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from cvrunner.core.errors import RunError
from cvrunner.core.fingerprint import ANY_FINGERPRINT as KEY
from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.core.store import Store

BATCH_FILE = re.compile(rf"embeddings/{KEY}/{KEY}\.safetensors")


class EmbeddingCache:
    """A cache holds one network's features. Each file is a batch, named by its own hash, so none is ever rewritten."""

    def __init__(self, root: Path, network: str) -> None:
        self._store = Store(root, lambda name, _: bool(BATCH_FILE.fullmatch(name))) / f"embeddings/{network}"

    def add(self, pixel_hashes: Sequence[str], features: np.ndarray) -> None:
        content = save({"features": np.ascontiguousarray(features)}, {"pixel_hashes": " ".join(pixel_hashes)})
        self._store.write(f"{bytes_fingerprint(content)}.safetensors", content)

    def missing(self, pixel_hashes: Iterable[str]) -> set[str]:
        wanted = set(pixel_hashes)
        return wanted - {each for _, held in self._batches(wanted) for each in held}

    def features(self, pixel_hashes: pd.Series) -> np.ndarray:
        """Returns the (images, features) of images that are not missing."""
        rows_of, features = pixel_hashes.groupby(pixel_hashes.to_numpy()).indices, None
        for name, held in self._batches(set(rows_of)):
            batch = load(self._store.read(name) or b"")["features"]
            if features is None:
                features = np.empty((len(pixel_hashes), batch.shape[1]), batch.dtype)
            for pixel_hash, own in zip(held, batch, strict=True):
                features[rows_of.pop(pixel_hash, [])] = own
        if rows_of or features is None:
            raise RunError(f"Embeddings vanished from {self._store.path()} during the run. Repeat the command.")
        return features

    def _batches(self, wanted: set[str]) -> Iterator[tuple[str, list[str]]]:
        """Yields the undamaged files that hold any of these images, each with the hashes of its rows."""
        for name in self._store.names():
            try:
                with safe_open(self._store.path(name), "numpy") as file:
                    held = (file.metadata() or {}).get("pixel_hashes", "").split()
            except (SafetensorError, OSError):  # damaged, or another run's unfinished write
                continue
            if not wanted.isdisjoint(held) and name == f"{self._store.fingerprint(name)}.safetensors":
                yield name, held
