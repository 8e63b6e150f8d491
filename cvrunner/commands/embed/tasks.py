"""Each slide is one task. A node reads the slide and sends its features in chunks, and the driver writes them."""

import io
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import ExecutionInfo, Node, SharedFile
from cvrunner.cluster.resources import Request, Resources
from cvrunner.cluster.tasks import Task, Work
from cvrunner.core.errors import InputError, TaskError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.progress import TaskState
from cvrunner.slides.feature_files import EmbeddingSettings, FeatureFolder, SlideFiles, TileCount
from cvrunner.slides.layouts import is_grey
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import slide_files
from cvrunner.slides.tiling import (
    OVERVIEW,
    ScaledSlide,
    Tiles,
    outline_tiles,
    sampled_fingerprint,
    tile_chunks,
    tiles_on_tissue,
)
from cvrunner.slides.tissue_files import TissueFile

MAX_READER_THREADS = 8


@dataclass(frozen=True)
class SlideJob:
    slide: ScaledSlide
    settings: EmbeddingSettings
    backbone: Backbone
    weights: SharedFile
    threads: int
    runtime: str = "torch"
    tiles: Tiles | None = None  # where the user's file places them
    files: Mapping[str, SharedFile] = field(default_factory=dict)  # the slide's, by their paths from its folder


@dataclass(frozen=True)
class TissueFound:
    """Every attempt sends this before any features."""

    tiles: Tiles
    thumbnail: bytes


def with_reader_cpus(request: Request, nodes: list[Resources]) -> Request:
    """Returns the request with its GPU's share of the CPUs, because one CPU cannot decode tiles as fast as needed."""
    shares = [int(node.get("CPU", 0) * request.gpus / node["GPU"]) for node in nodes if node.get("GPU")]
    return replace(request, cpus=max(min([*shares, MAX_READER_THREADS]), 1)) if request.gpus and shares else request


def embed_slide(job: SlideJob, node: Node) -> Iterator[TissueFound | np.ndarray]:
    """Yields a slide's tiles, and then their features in chunks. It runs on the node."""
    from cvrunner.inputs.images.dataset import embed_each

    try:
        with _on_this_node(job, node) as path, Slide(path) as slide:
            overview, thumbnail = slide.overview(OVERVIEW), io.BytesIO()
            tiles = job.tiles or tiles_on_tissue(overview, slide.size, job.slide.tile_side, job.settings.tiling)
            outline_tiles(overview, tiles).save(thumbnail, "JPEG", quality=85)
            yield TissueFound(tiles, thumbnail.getvalue())
            if is_grey(overview):
                raise TaskError(f"{slide.path}: its pixels are greyscale, as those of a single channel are")
            if not len(tiles.corners):
                flags = "--keep-pen" if tiles.pen_tiles else "--min-tissue or --masks"
                raise TaskError(f"{slide.path}: no tile has enough tissue; see its thumbnail, and {flags}")
            weights = node.file(job.weights)  # read only by a process that has yet to build the network
            with closing(tile_chunks(slide, tiles, job.backbone.image_size, job.threads)) as chunks:
                parts = ((np.arange(len(chunk)), chunk) for chunk in chunks)
                yield from embed_each(job.backbone, job.settings.precision, parts, weights, node.has_gpu, job.runtime)
    except InputError as error:
        raise TaskError(str(error)) from None


@contextmanager
def _on_this_node(job: SlideJob, node: Node) -> Iterator[Path]:
    """Yields the driver's path if this node finds the slide there, and else that of a copy for this block."""
    if _is_the_slide(job.slide.path, job.slide):
        yield job.slide.path
        return
    changed = TaskError(f"{job.slide.path}: it was changed or removed while the command ran")
    try:
        copies = {name: node.file(file) for name, file in job.files.items()}
    except FileNotFoundError:
        raise changed from None
    if not copies:
        raise changed
    with TemporaryDirectory(dir=next(iter(copies.values())).parent) as folder:
        for name, copy in copies.items():  # OpenSlide finds a slide's files by their names
            Path(folder, name).parent.mkdir(exist_ok=True)
            copy.replace(Path(folder, name))
        if not _is_the_slide(path := Path(folder, job.slide.path.name), job.slide):
            raise changed
        try:
            yield path
        except (InputError, TaskError) as error:
            raise TaskError(str(error).replace(str(path), str(job.slide.path))) from None


def _is_the_slide(path: Path, slide: ScaledSlide) -> bool:
    with suppress(OSError):
        return sampled_fingerprint(path) == slide.content
    return False


class SlideTask(ExitStack):
    """This is the driver's side of a slide's task. Closing it drops the features of a slide that did not finish."""

    def __init__(self, job: SlideJob, tissue: TissueFile | None, folder: FeatureFolder, request: Request) -> None:
        super().__init__()
        self.slide, self.count = job.slide, TileCount(0, 0)
        self._job, self._tissue, self._folder = job, tissue, folder
        self._found: Tiles | None = None
        self.status = TaskState(job.slide.name, "slide", max(job.slide.grid_tiles, 1) * max(job.backbone.flops, 1))
        name = f"{job.slide.name}-{job.settings.key(job.slide)}"
        self.task = Task(name, self.status, request, self._work, self._receive)

    def _work(self) -> Work:
        # The user's file is read again only now, because a cohort's coordinates may not fit in memory.
        tiles = self._tissue.tiles(self.slide, self._job.settings.tiling) if self._tissue else None
        return partial(embed_slide, replace(self._job, tiles=tiles, files=self._offered_files()))

    def _offered_files(self) -> dict[str, SharedFile]:
        """Links the slide's files into the one folder from which a node may copy, in case it cannot see them."""
        files, scratch = {}, self._folder.scratch
        with suppress(OSError):  # Windows may allow no links, but it has no other nodes either
            for path in slide_files(self.slide.path):
                scratch.link(name := f"slide-{fingerprint(str(path), self.slide.content)}", path)
                files[path.relative_to(self.slide.path.parent).as_posix()] = SharedFile(name, scratch.path(name))
        return files

    def _receive(self, event: TissueFound | np.ndarray, _: ExecutionInfo) -> None:
        if isinstance(event, TissueFound):
            self._begin(event)
            return
        # The file is opened only now, so that a backbone that fails on every slide leaves no file open for each.
        if self._found:
            from cvrunner.slides.feature_files import FeatureWriter  # a node needs no h5py

            self._writer = self.enter_context(FeatureWriter(self._folder, self.slide, self._job.settings, self._found))
            self._found = None
        self._writer.add(event)

    def _begin(self, found: TissueFound) -> None:
        self.close()  # an earlier attempt may have been lost halfway
        names, store = SlideFiles.of(self.slide.name), self._folder.store
        store.remove(names.h5, names.pt)  # so that the two are never of different attempts
        store.write(names.thumbnail, found.thumbnail)
        self._found, self.count = found.tiles, TileCount(len(found.tiles.corners), found.tiles.pen_tiles)
