"""How many bits the values of a 16-bit file really use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import map_files, reader_of
from cvrunner.sources.scaling import lacks_a_depth
from cvrunner.sources.scan import ScanSource

DEPTHS = (8, 10, 12, 14, 16)


@dataclass(frozen=True)
class Depths:
    """The bits that each image really uses: the fewest of DEPTHS that hold its values, or 0 for an 8-bit file."""

    needed: np.ndarray  # by all but its hot pixels
    peak: np.ndarray  # by every pixel

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Depths":
        return cls(*np.array(list(map_files(_depths_of_file, paths))).T)

    @property
    def of_cohort(self) -> int:
        return max(int(self.needed.max()), DEPTHS[0])


def _depths_of_file(path: Path) -> tuple[int, int]:
    if isinstance(source := reader_of(path), ScanSource):  # which say themselves how they are to be shown
        return 0, 0
    try:
        deep = source.deep_values(path)
    except InputError:  # `decode_all` names this file, together with those that only fail further in
        return 0, 0
    if not deep or lacks_a_depth(values := deep.colours):
        return 0, 0
    # A sensor's faults are single pixels or lines, so a value counts only where a 2 × 2 square reaches it.
    squares = np.minimum(values[1:], values[:-1]) if len(values) > 1 else values
    squares = np.minimum(squares[:, 1:], squares[:, :-1]) if squares.shape[1] > 1 else squares
    return _bits(squares.max()), _bits(values.max())


def _bits(brightest: int) -> int:
    return next(bits for bits in DEPTHS if int(brightest) < 2**bits)
