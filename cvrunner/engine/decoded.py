"""Decodes a cohort once, into the file that its fits read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cvrunner.audit.duplicates import ImageSummary
from cvrunner.cluster.node import SharedFile
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.store import Store
from cvrunner.engine.on_node import SharedPixels
from cvrunner.plan.arms import PixelShape
from cvrunner.sources.decoding import decode_all
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex, ResizedImage, resize_image, write_pixels
from cvrunner.sources.scaling import Scale


@dataclass(frozen=True)
class Decoded:
    summaries: list[ImageSummary]
    file: SharedFile
    index: PixelIndex
    shape: PixelShape

    @property
    def pixel_hashes(self) -> list[str]:
        return [summary.pixel_hash for summary in self.summaries]

    @property
    def shared(self) -> SharedPixels:
        return SharedPixels(self.file, self.index)

    def open(self) -> PixelCache:
        return PixelCache(self.file.path, self.index)


def decode_cohort(cohort: Cohort, scale: Scale, shape: PixelShape, inputs: Store) -> Decoded:
    summaries = []

    def shrunk() -> Iterator[ResizedImage]:
        for summary, image in decode_all(
            cohort.paths, scale, lambda whole: (ImageSummary.of(whole), resize_image(whole, *shape))
        ):
            summaries.append(summary)
            yield image

    file_name = f"images-{fingerprint(shape)}"
    with inputs.writing(file_name) as file:
        index = write_pixels(file, shrunk())
    content_name = f"images-{fingerprint([summary.pixel_hash for summary in summaries], shape)}"
    return Decoded(summaries, SharedFile(content_name, inputs.path(file_name)), index, shape)


@contextmanager
def temporary_inputs(beside: Path | None = None) -> Iterator[Store]:
    """For a command without a run folder. Everything in it is cvrunner's."""
    with TemporaryDirectory(dir=beside) as temporary:
        yield Store(Path(temporary), lambda name, first_bytes: True)
