"""`cvrunner embed` turns whole slides into files of tile features."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from math import isfinite
from pathlib import Path

import pandas as pd

from cvrunner.backbones.backbone import Backbone, BackboneChoice
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.cluster.node import SharedFile
from cvrunner.commands.embed.notices import describe_scales, describe_tiles, describe_tissue_files
from cvrunner.commands.embed.tasks import SlideJob, SlideTask, with_reader_cpus
from cvrunner.config.config import Config
from cvrunner.config.read_options import read_options_of
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.urls import with_urls
from cvrunner.core.versions import require
from cvrunner.engine.resources.disk import tidy_folder
from cvrunner.engine.resources.machines import Machines, open_executor, require_local_resources
from cvrunner.inputs.images import BACKBONE_KEYS
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.slides.feature_files import SETTINGS_FILE, SUMMARY_FILE, EmbeddingSettings, FeatureFolder
from cvrunner.slides.scale import COARSEST, FINEST
from cvrunner.slides.slide import require_openslide
from cvrunner.slides.slide_list import ListedSlide, list_slides
from cvrunner.slides.tiling import ScaledSlide, Tiling, scale_slide
from cvrunner.slides.tissue_files import CoordinatesFile, MaskFile, TissueFile
from cvrunner.sources.decoding import map_files

MAX_LISTED_SLIDES = 50
# These are the config's keys that the command reads. It reads RAY_KEYS only under Ray.
TABLE_KEYS = {"image_column", "image_root", "sheet", "encoding"}
READ_KEYS = {"data", *TABLE_KEYS, "backbones", *BACKBONE_KEYS, "seed", "executor", "gpus_per_fit", "cpus_per_fit"}
READ_KEYS |= {"runtime"}
RAY_KEYS = {"address", "max_concurrent_fits", "retries", "wait_minutes"}


@dataclass(frozen=True)
class EmbedOptions:
    """docs/slides.md explains the flags of these names. A config gives the rest."""

    mpp: float = 0.5
    tile_size: int | None = None
    min_tissue: float = 0.25
    slide_mpp: float | None = None
    pt: bool = True
    min_saturation: float = Tiling.min_saturation
    min_contrast: float = Tiling.min_contrast
    keep_pen: bool = False
    masks: Path | None = None
    coords: Path | None = None

    def __post_init__(self) -> None:
        ranges = {"mpp": (FINEST, 100), "tile_size": (32, 4096), "min_tissue": (0, 1), "slide_mpp": (FINEST, COARSEST)}
        ranges |= {"min_saturation": (0, 255), "min_contrast": (0, 255)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not (isfinite(value) and low <= value <= high):
                raise InputError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}.")
        if self.masks and self.coords:
            raise InputError("Give --masks or --coords, not both.")

    def tiling(self, image_size: int) -> Tiling:
        thresholds = float(self.min_tissue), float(self.min_saturation), float(self.min_contrast)
        return Tiling(float(self.mpp), self.tile_size or image_size, *thresholds, self.keep_pen)


@dataclass(frozen=True)
class SlideResult:
    """A result is one slide's row of the summary."""

    slide: str
    state: str  # done, refused or failed
    tiles: int = 0
    slide_mpp: float | None = None
    problem: str = ""
    pen_tiles: int = 0


def embed(config: Config, options: EmbedOptions, out: Path, progress: Progress) -> pd.DataFrame:
    """Returns the summary. If a slide was refused or failed, it raises once all the others are done."""
    require_openslide()
    require("h5py", "slides", "Writing feature files")
    config.require_runtime()
    listed = _list_slides(config, out)
    choice = _one_backbone(config)
    if ignored := _ignored_keys(config):
        progress.say(f"Note: these settings have no effect on `embed`: {', '.join(ignored)}.")
    size = config.image_size if "image_size" in config.model_fields_set else choice.image_size or config.image_size
    tiling, paths = options.tiling(size), {slide.name: slide.path for slide in listed}
    require_local_resources(config)
    tissue = _tissue_files(paths, options, progress)
    slides, results = _scale_slides(listed, tissue, tiling, options.slide_mpp, progress)

    folder = FeatureFolder(output_store(out), options.pt)
    if not slides and not folder.settings():
        raise InputError(_describe_problems("No slide can be embedded:", results))
    with folder.lock(), tidy_folder(folder.store, folder.scratch, "slides"):
        folder.require_alike(asdict(tiling))
        folder.require_own_names(paths)
        folder.store.require_free([SETTINGS_FILE, SUMMARY_FILE])
        if moved := folder.set_aside([result.slide for result in results]):
            progress.say(
                f"The earlier features of these refused slides were moved to {out / 'refused'}, and come back when "
                f"the slides are accepted again: {truncated_list(moved)}."
            )
        if not slides:
            folder.save_summary(_summary(listed, results, tissue))
            raise InputError(_describe_problems("No slide can be embedded:", results))
        settings, backbone, weights = _fetch(choice, size, tiling, folder, config, progress)

        finished = folder.reuse(slides, settings)
        results += [SlideResult(each.name, "done", slide_mpp=each.mpp, **asdict(n)) for each, n in finished.items()]
        waiting = {slide: tissue.get(slide.name) for slide in slides if slide not in finished}
        folder.store.require_free(name for slide in waiting for name in folder.names(slide))
        progress.say(
            f"{counted(len(waiting), 'slide')} to embed with {choice.name}, {len(finished)} reused. "
            f"Tiles have {tiling.tile_size} pixels at {tiling.mpp:g} microns a pixel."
        )
        if waiting:
            results += _embed_slides(waiting, len(listed), settings, backbone, weights, folder, config, progress)
        folder.save_summary(summary := _summary(listed, results, tissue))
    _report(summary, results, out, progress)
    return summary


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


def _tissue_files(slides: dict[str, Path], options: EmbedOptions, progress: Progress) -> Mapping[str, TissueFile]:
    """Returns the user's mask or coordinates for each slide that has any, by the slide's name."""
    if not (folder := options.masks or options.coords):
        return {}
    kind = MaskFile if options.masks else CoordinatesFile
    files = kind.match(folder, slides)
    for line in describe_tissue_files(kind.flag, list(files), [name for name in slides if name not in files]):
        progress.say(line)
    return files


def _scale_slides(
    listed: list[ListedSlide],
    tissue: Mapping[str, TissueFile],
    tiling: Tiling,
    slide_mpp: float | None,
    progress: Progress,
) -> tuple[list[ScaledSlide], list[SlideResult]]:
    """Returns the slides that can be tiled, and a refusal for each of the others."""

    def scale(slide: ListedSlide) -> ScaledSlide | SlideResult:
        try:
            scaled = scale_slide(slide, tiling, slide_mpp)
            if slide.name not in tissue:
                return scaled
            return replace(scaled, tissue_hash=tissue[slide.name].tiles(scaled, tiling).fingerprint)
        except InputError as error:
            return SlideResult(slide.name, "refused", problem=str(error))

    found = list(map_files(scale, listed))
    refused = [each for each in found if isinstance(each, SlideResult)]
    if slides := [each for each in found if isinstance(each, ScaledSlide)]:
        for line in describe_scales(slides):
            progress.say(line)
        if refused:
            progress.say(_describe_problems(f"Going on without {counted(len(refused), 'slide')}:", refused))
    return slides, refused


def _fetch(
    choice: BackboneChoice, size: int, tiling: Tiling, folder: FeatureFolder, config: Config, progress: Progress
) -> tuple[EmbeddingSettings, Backbone, bytes]:
    """Returns the settings, the backbone and its weights, or refuses if the folder holds features of another kind."""
    backbone, weights = fetch(choice, size, config.pretrained, config.seed)
    for warning in backbone.warnings:
        progress.say(f"Warning: {warning}")
    stored = folder.settings()
    precision = stored.precision if stored and config.precision == "auto" else config.precision
    settings = EmbeddingSettings(
        choice.name, backbone.key(""), size, **asdict(tiling), precision=precision, weights_hash=backbone.digest
    )
    folder.require_alike(asdict(settings))
    return settings, backbone, weights


def _embed_slides(
    slides: Mapping[ScaledSlide, TissueFile | None],
    listed: int,
    settings: EmbeddingSettings,
    backbone: Backbone,
    weights: bytes,
    folder: FeatureFolder,
    config: Config,
    progress: Progress,
) -> Iterator[SlideResult]:
    """Embeds these slides. All the `listed` slides decide a task's threads, because those change its rounding."""
    name = f"weights-{backbone.digest}.safetensors"
    folder.scratch.write(name, weights)
    executor = open_executor(config, folder.scratch.path(), progress, lambda: None)
    with Machines(config, listed, executor, progress) as machines:
        machines.callback(folder.scratch.remove_links)
        if settings.precision == "auto":
            settings = replace(settings, precision=machines.hardware()["precision"])
        folder.save_settings(settings)
        request = machines.request() if config.cpus_per_fit else with_reader_cpus(machines.request(), machines.nodes())
        shared = settings, backbone, SharedFile(name, folder.scratch.path(name)), request.cpus, config.runtime
        tasks = [
            machines.enter_context(SlideTask(SlideJob(slide, *shared), tissue, folder, request))
            for slide, tissue in slides.items()
        ]
        progress.tasks |= {each.task.name: each.status for each in tasks}
        machines.run([each.task for each in tasks])
    for each in tasks:
        count = asdict(each.count) if each.status.state == "done" else {}
        yield SlideResult(
            each.slide.name, each.status.state, slide_mpp=each.slide.mpp, problem=each.status.error, **count
        )


def _summary(listed: list[ListedSlide], results: list[SlideResult], tissue: Mapping[str, TissueFile]) -> pd.DataFrame:
    by_name = {result.slide: asdict(replace(result, problem=with_urls(result.problem))) for result in results}
    files = {name: file.path.name for name, file in tissue.items()}
    return pd.DataFrame(by_name[slide.name] | {"tissue_file": files.get(slide.name, "")} for slide in listed)


def _report(summary: pd.DataFrame, results: list[SlideResult], out: Path, progress: Progress) -> None:
    """Says what is done, and raises if a slide is not."""
    done = summary[summary["state"] == "done"]
    for line in describe_tiles(done):
        progress.say(line)
    counts = f"{counted(done['tiles'].sum(), 'tile')} of {counted(len(done), 'slide')}"
    progress.say(f"The features of {counts} are in {out}. Check the tiles in its thumbnails/.")
    if unfinished := [result for result in results if result.state != "done"]:
        heading = (
            f"{counted(len(unfinished), 'slide')} of {len(results):,} could not be embedded ({SUMMARY_FILE} has all):"
        )
        raise RunError(_describe_problems(heading, unfinished))


def _describe_problems(heading: str, results: list[SlideResult]) -> str:
    lines = [each.problem if each.slide in each.problem else f"{each.slide}: {each.problem}" for each in results]
    more = [f"and {len(lines) - MAX_LISTED_SLIDES:,} more"] if lines[MAX_LISTED_SLIDES:] else []
    return bullets(heading, [*lines[:MAX_LISTED_SLIDES], *more])
