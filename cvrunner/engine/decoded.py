"""Decodes a cohort once, into the file that its fits read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cvrunner.audit.duplicates import Look
from cvrunner.cluster.node import SharedFile
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.store import Store
from cvrunner.engine.on_node import SharedPixels
from cvrunner.plan.arms import PixelShape
from cvrunner.sources.decoding import decode_all
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex, Shrunk, shrink, write_pixels
from cvrunner.sources.scaling import Scale


@dataclass(frozen=True)
class Decoded:
    looks: list[Look]
    file: SharedFile
    index: PixelIndex
    shape: PixelShape

    @property
    def pixel_hashes(self) -> list[str]:
        return [look.pixel_hash for look in self.looks]

    @property
    def shared(self) -> SharedPixels:
        return SharedPixels(self.file, self.index)

    def open(self) -> PixelCache:
        return PixelCache(self.file.path, self.index)


def decode_cohort(cohort: Cohort, scale: Scale, shape: PixelShape, inputs: Store) -> Decoded:
    looks = []

    def shrunk() -> Iterator[Shrunk]:
        for look, image in decode_all(cohort.paths, scale, lambda whole: (Look.of(whole), shrink(whole, *shape))):
            looks.append(look)
            yield image

    file_name = f"images-{fingerprint(shape)}"
    with inputs.writing(file_name) as file:
        index = write_pixels(file, shrunk())
    content_name = f"images-{fingerprint([look.pixel_hash for look in looks], shape)}"
    return Decoded(looks, SharedFile(content_name, inputs.path(file_name)), index, shape)


@contextmanager
def temporary_inputs(beside: Path | None = None) -> Iterator[Store]:
    """For a command without a run folder. Everything in it is cvrunner's."""
    with TemporaryDirectory(dir=beside) as temporary:
        yield Store(Path(temporary), lambda name, first_bytes: True)
