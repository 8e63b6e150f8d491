"""The modality and VOI lookup tables of DICOM's part 3, sections C.11.1.1 and C.11.2.1.1.

pydicom's own functions cannot read a table of one byte an entry, and overflow on a long table of 8 bits.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cvrunner.sources.scaling import apply_window

WRONG_LENGTH = "a lookup table has another length than the header states, so its own length was used"
WRONG_BITS = "a lookup table's entries have other bits than the header states, so their own were used"
# A table that leaves this many of its bits unused would show 16 grey levels at most.
UNUSED_BITS = 4


@dataclass(frozen=True)
class LookupTable:
    entries: np.ndarray
    first: int  # the value that the first entry is for
    bits: int  # of an entry
    conflicts: tuple[str, ...]

    @classmethod
    def read(cls, item: Any, has_signed_input: bool, is_little_endian: bool) -> Self:
        count, first, stated_bits = item.LUTDescriptor
        count = count % 2**16 or 2**16
        # An implicit VR does not say whether the first value is signed, and pydicom goes by the stored pixels.
        if has_signed_input:
            first = (first + 2**15) % 2**16 - 2**15
        elif item.original_encoding[0]:
            first %= 2**16
        if isinstance(data := item.LUTData, bytes):
            entries = np.frombuffer(data, "<u2" if is_little_endian else ">u2")
        else:
            entries = np.array(data, ndmin=1).astype(np.uint16)
        # Entries of 8 bits lie two to a word, although some programs give each a word of its own.
        if stated_bits <= 8 and len(entries) == (count + 1) // 2:
            entries = entries.astype("<u2").view(np.uint8)[:count]
        bits = entry_bits(entries, stated_bits)
        conflicts = {WRONG_LENGTH: len(entries) != count, WRONG_BITS: bits != stated_bits}
        return cls(entries, first, bits, tuple(text for text, holds in conflicts.items() if holds))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Returns each value's entry. Values beyond either end of the table get the entry at that end."""
        positions = np.nan_to_num(np.rint(values.astype(np.float64)) - self.first)
        return self.entries[positions.clip(0, len(self.entries) - 1).astype(np.int64)]

    def display(self, values: np.ndarray) -> np.ndarray:
        return apply_window(self(values), 0, 2**self.bits - 1)


def entry_bits(entries: np.ndarray, stated: int) -> int:
    """Returns the stated bits of a table's entries, unless the entries need more or far fewer."""
    needed = max(int(entries.max()).bit_length(), 8)
    return stated if needed <= stated < needed + UNUSED_BITS else needed
