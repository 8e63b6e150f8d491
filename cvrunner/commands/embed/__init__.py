"""`cvrunner embed` turns whole slides into files of tile features."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from math import isfinite
from pathlib import Path

import pandas as pd

from cvrunner.backbones.backbone import Backbone, BackboneChoice
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.cluster.node import SharedFile
from cvrunner.commands.embed.tasks import SlideJob, SlideTask, with_reader_cpus
from cvrunner.config.config import Config
from cvrunner.config.read_options import read_options_of
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.phrases import bullets, counted
from cvrunner.core.progress import Progress
from cvrunner.core.versions import require
from cvrunner.engine.resources.machines import Machines, open_executor, require_local_resources
from cvrunner.inputs.images import BACKBONE_KEYS
from cvrunner.inputs.workspace import temporary_scratch
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.slides.feature_files import SETTINGS_FILE, SUMMARY_FILE, EmbeddingSettings, FeatureFolder
from cvrunner.slides.slide import COARSEST, FINEST, require_openslide
from cvrunner.slides.slide_list import ListedSlide, list_slides
from cvrunner.slides.tiling import ScaledSlide, Tiling, scale_slide
from cvrunner.sources.decoding import map_files

MAX_LISTED_SLIDES = 50
# These are the config's keys that the command reads. It reads RAY_KEYS only under Ray.
TABLE_KEYS = {"image_column", "image_root", "sheet", "encoding"}
READ_KEYS = {"data", *TABLE_KEYS, "backbones", *BACKBONE_KEYS, "seed", "executor", "gpus_per_fit", "cpus_per_fit"}
RAY_KEYS = {"address", "max_concurrent_fits", "retries", "wait_minutes"}


@dataclass(frozen=True)
class EmbedOptions:
    """docs/slides.md explains the flags of these names. A config gives the rest."""

    mpp: float = 0.5
    tile_size: int | None = None
    min_tissue: float = 0.25
    slide_mpp: float | None = None
    pt: bool = True

    def __post_init__(self) -> None:
        ranges = {"mpp": (FINEST, 100), "tile_size": (32, 4096), "min_tissue": (0, 1), "slide_mpp": (FINEST, COARSEST)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not (isfinite(value) and low <= value <= high):
                raise InputError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}.")


@dataclass(frozen=True)
class SlideResult:
    """A result is one slide's row of the summary."""

    slide: str
    state: str  # done, refused or failed
    tiles: int = 0
    slide_mpp: float | None = None
    problem: str = ""


def embed(config: Config, options: EmbedOptions, out: Path, progress: Progress) -> pd.DataFrame:
    """Returns the summary. If a slide was refused or failed, it raises once all the others are done."""
    require_openslide()
    require("h5py", "slides", "Writing feature files")
    listed = _list_slides(config, out)
    choice = _one_backbone(config)
    if ignored := _ignored_keys(config):
        progress.say(f"Note: these settings have no effect on `embed`: {', '.join(ignored)}.")
    size = config.image_size if "image_size" in config.model_fields_set else choice.image_size or config.image_size
    tiling = Tiling(float(options.mpp), options.tile_size or size, float(options.min_tissue))
    slides, results = _scale_slides(listed, tiling, options.slide_mpp, progress)

    folder = FeatureFolder(output_store(out), options.pt)
    stored = folder.settings()
    folder.store.require_free([SETTINGS_FILE, SUMMARY_FILE])
    require_local_resources(config)
    backbone, weights = fetch(choice, size, config.pretrained, config.seed)
    for warning in backbone.warnings:
        progress.say(f"Warning: {warning}")
    precision = stored.precision if stored and config.precision == "auto" else config.precision
    settings = EmbeddingSettings(
        choice.name, backbone.key(""), size, **asdict(tiling), precision=precision, weights_hash=backbone.digest
    )
    folder.require_alike(settings)

    finished = {slide: folder.finished_tiles(slide, settings) for slide in slides}
    results += [SlideResult(slide.name, "done", tiles, slide.mpp) for slide, tiles in finished.items() if tiles]
    waiting = [slide for slide in slides if not finished[slide]]
    folder.store.require_free(name for slide in waiting for name in folder.names(slide))
    progress.say(
        f"{counted(len(waiting), 'slide')} to embed with {choice.name}, {len(slides) - len(waiting)} reused. "
        f"Tiles have {tiling.tile_size} pixels at {tiling.mpp:g} microns a pixel."
    )
    if waiting:
        results += _embed_slides(waiting, settings, backbone, weights, folder, config, progress)
    return _write_summary(listed, results, folder, progress)


def _list_slides(config: Config, out: Path) -> list[ListedSlide]:
    if config.data is None:
        raise InputError("Say where the slides are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    if out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {out} lies inside the data folder, which is never written to.")
    if RunFolder(out).record():
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    # A study's other keys may name the very features that this command has yet to write.
    return list_slides(config.data, read_options_of(Config(**config.model_dump(include=TABLE_KEYS))))


def _one_backbone(config: Config) -> BackboneChoice:
    if len(config.backbones) != 1:
        raise InputError("Give exactly one --backbone. A folder holds the features of one.")
    return choose_backbone(config.backbones[0], config.backbone_options)


def _ignored_keys(config: Config) -> list[str]:
    """Returns the keys that are set and not read. They are no error, because a study may share the config."""
    read = READ_KEYS | RAY_KEYS if config.executor == "ray" else READ_KEYS
    return sorted(set(config.model_dump(exclude_unset=True, exclude_defaults=True)) - read)


def _scale_slides(
    listed: list[ListedSlide], tiling: Tiling, unstated_mpp: float | None, progress: Progress
) -> tuple[list[ScaledSlide], list[SlideResult]]:
    """Returns the slides that can be tiled, and a refusal for each of the others."""

    def scale(slide: ListedSlide) -> ScaledSlide | SlideResult:
        try:
            return scale_slide(slide, tiling, unstated_mpp)
        except InputError as error:
            return SlideResult(slide.name, "refused", problem=str(error))

    found = list(map_files(scale, listed))
    refused = [each for each in found if isinstance(each, SlideResult)]
    if len(refused) == len(found):
        raise InputError(_describe_problems("No slide can be embedded:", refused))
    if refused:
        progress.say(_describe_problems(f"Going on without {counted(len(refused), 'slide')}:", refused))
    return [each for each in found if isinstance(each, ScaledSlide)], refused


def _embed_slides(
    slides: list[ScaledSlide],
    settings: EmbeddingSettings,
    backbone: Backbone,
    weights: bytes,
    folder: FeatureFolder,
    config: Config,
    progress: Progress,
) -> Iterator[SlideResult]:
    with temporary_scratch() as inputs:
        name = f"weights-{backbone.digest}.safetensors"
        inputs.write(name, weights)
        executor = open_executor(config, inputs.path(), progress, lambda: None)
        with Machines(config, len(slides), executor, progress) as machines:
            if settings.precision == "auto":
                settings = replace(settings, precision=machines.hardware()["precision"])
            folder.save_settings(settings)
            request = (
                machines.request() if config.cpus_per_fit else with_reader_cpus(machines.request(), machines.nodes())
            )
            shared = settings, backbone, SharedFile(name, inputs.path(name)), request.cpus
            tasks = [machines.enter_context(SlideTask(SlideJob(slide, *shared), folder, request)) for slide in slides]
            progress.tasks |= {each.task.name: each.status for each in tasks}
            machines.run([each.task for each in tasks])
    for each in tasks:
        tiles = each.tiles if each.status.state == "done" else 0
        yield SlideResult(each.slide.name, each.status.state, tiles, each.slide.mpp, each.status.error)


def _write_summary(
    listed: list[ListedSlide], results: list[SlideResult], folder: FeatureFolder, progress: Progress
) -> pd.DataFrame:
    by_name = {result.slide: result for result in results}
    summary = pd.DataFrame(asdict(by_name[slide.name]) for slide in listed)
    folder.save_summary(summary)
    unfinished = [result for result in results if result.state != "done"]
    done = f"{counted(summary['tiles'].sum(), 'tile')} of {counted(len(results) - len(unfinished), 'slide')}"
    progress.say(f"The features of {done} are in {folder.store.root}. Check the tiles in its thumbnails/.")
    if unfinished:
        heading = (
            f"{counted(len(unfinished), 'slide')} of {len(results):,} could not be embedded ({SUMMARY_FILE} has all):"
        )
        raise RunError(_describe_problems(heading, unfinished))
    return summary


def _describe_problems(heading: str, results: list[SlideResult]) -> str:
    lines = [each.problem if each.slide in each.problem else f"{each.slide}: {each.problem}" for each in results]
    more = [f"and {len(lines) - MAX_LISTED_SLIDES:,} more"] if lines[MAX_LISTED_SLIDES:] else []
    return bullets(heading, [*lines[:MAX_LISTED_SLIDES], *more])
