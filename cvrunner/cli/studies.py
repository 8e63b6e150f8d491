"""The commands that prepare, run and compare studies."""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvrunner.cli.application import RunArgument, command, progress_display, show
from cvrunner.cli.flags import (
    AUDIT_FLAGS,
    BACKBONE_FLAGS,
    COMPARED_TABLE_FLAGS,
    DATA_FLAGS,
    FILE_FLAGS,
    FOLD_FLAGS,
    OUTCOME_FLAGS,
    SHARED_FLAGS,
    SLIDE_FLAGS,
    TABLE_FLAGS,
    VERDICT_FLAGS,
    with_flags,
)
from cvrunner.cli.stopping import if_killed
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import printable

if TYPE_CHECKING:
    from cvrunner.cohort.cohort import Cohort
    from cvrunner.config.config import Config

DRY_RUN_HELP = "Check the images, write the splits and estimate the cost; train nothing."
DryRun = Annotated[bool, typer.Option("--dry-run", help=DRY_RUN_HELP)]


@command
@with_flags({"Cross-validation": FOLD_FLAGS, **SHARED_FLAGS})
def cv(dry_run: DryRun = False, **settings: Any) -> None:
    """Run repeated stratified group cross-validation."""
    _study("cv", _config(**settings), dry_run)


@command
@with_flags(SHARED_FLAGS)
def fixed_split(dry_run: DryRun = False, **settings: Any) -> None:
    """Run one patient-disjoint train, validation and test split."""
    _study("fixed-split", _config(**settings), dry_run)


@command
def demo(out: Annotated[Path, typer.Option(help="Run folder.")] = Path("results/demo")) -> None:
    """Answer one question on a synthetic cohort, in about a minute. Downloads nothing."""
    from cvrunner.commands.getting_started import DEMO_QUESTION, demo_config

    typer.echo(f"The question: {DEMO_QUESTION}")
    with demo_config(out) as config:
        _study("cv", config)


@command
def example(folder: Annotated[Path, typer.Argument(help="Where to put it.")] = Path("tutorial")) -> None:
    """Write the tutorial's synthetic cohort: images, and two spreadsheets that list them."""
    from cvrunner.commands.getting_started import write_example

    write_example(folder)
    typer.echo(printable(f"Wrote {folder / 'cohort.xlsx'}, {folder / 'new.xlsx'} and their synthetic images."))


@command
@with_flags({"Tables": FILE_FLAGS})
def init(
    file: Annotated[Path, typer.Argument(help="The config to write.")] = Path("cvrunner.yaml"),
    data: Annotated[Path | None, typer.Option(help="Your table, to fit the config to it.")] = None,
    label_column: Annotated[str | None, typer.Option(help="What to predict. Default: a guess.")] = None,
    features: Annotated[Path | None, typer.Option(help="For slides: the folder of their feature files.")] = None,
    **settings: Any,
) -> None:
    """Write a commented config. With --data it fits your table, and marks its guesses."""
    from cvrunner.cohort.sheets import FileOptions
    from cvrunner.commands.init import InitOptions, init

    data, features = (path and local_path(path) for path in (data, features))
    for line in init(local_path(file), InitOptions(data, label_column, features, FileOptions(**settings))):
        typer.echo(printable(line))


@command
@with_flags({"Data": DATA_FLAGS, "Tables": TABLE_FLAGS, "Labels": OUTCOME_FLAGS, "Scores": AUDIT_FLAGS})
def audit(
    out: Annotated[Path, typer.Option(help="Folder for the findings.")] = Path("results/audit"),
    scores: Annotated[bool, typer.Option(help="Also measure what a split by image would claim.")] = True,
    **settings: Any,
) -> None:
    """Look for duplicates, misspelt ids and shortcuts, and measure the leak of a split by image."""
    from cvrunner.audit import BACKBONE
    from cvrunner.inputs.volumes import names_a_volume
    from cvrunner.plan.benchmark import target_configs

    config = _config(**settings)
    if names_a_volume(config, None) and not (config.backbones or config.arms or config.features):
        config = config.model_copy(update={"backbones": [BACKBONE], "frozen": True})
    of_targets = [(own, own.out_path) for own in target_configs(config, out).values()] if config.targets else []
    for own, folder in of_targets or [(config, out)]:
        cohort = _cohort(own, folder)

        from cvrunner.commands.audit import audit

        audit(own, cohort, folder, scores, progress_display())


@command
@with_flags(
    {"Slides": SLIDE_FLAGS, "Backbone": BACKBONE_FLAGS, "Machines (a fit is a slide)": SHARED_FLAGS["Machines"]}
)
def embed(
    out: Annotated[Path, typer.Option(help="Folder for the features; repeat the command to carry on in it.")],
    mpp: Annotated[float, typer.Option(help="Microns a pixel of the tiles; 0.5 is about 20×.")] = 0.5,
    tile_size: Annotated[
        int | None, typer.Option(help="A tile's side in pixels. Default: the network's input.")
    ] = None,
    min_tissue: Annotated[float, typer.Option(help="The least share of a tile that must be tissue.")] = 0.25,
    min_saturation: Annotated[float, typer.Option(help="The least saturation of stained tissue, of 255.")] = 15,
    min_contrast: Annotated[float, typer.Option(help="How much darker than the glass pale tissue is, of 255.")] = 15,
    keep_pen: Annotated[bool, typer.Option("--keep-pen", help="Count the colours of pen marks as tissue.")] = False,
    masks: Annotated[Path | None, typer.Option(help="Folder of your own tissue masks: PNG, TIFF or GeoJSON.")] = None,
    coords: Annotated[Path | None, typer.Option(help="Folder of tile coordinates from CLAM or TRIDENT.")] = None,
    slide_mpp: Annotated[float | None, typer.Option(help="Microns a pixel of every slide, whatever it states.")] = None,
    pt: Annotated[bool, typer.Option(help="Also write the .pt files that CLAM trains on.")] = True,
    **settings: Any,
) -> None:
    """Cut whole slides into tiles of tissue, and write their features for --features, CLAM or TRIDENT."""
    from cvrunner.commands.embed import EmbedOptions, embed

    with if_killed(), progress_display() as display:
        options = EmbedOptions(
            mpp, tile_size, min_tissue, slide_mpp, pt, min_saturation, min_contrast, keep_pen, masks, coords
        )
        embed(_config(**settings), options, out, display)


@command
@with_flags(
    {
        "Tables": COMPARED_TABLE_FLAGS | {"patient_ids": SHARED_FLAGS["Data"]["patient_ids"]},
        "Labels": OUTCOME_FLAGS,
        "Verdicts": VERDICT_FLAGS,
    }
)
def compare(
    sources: Annotated[list[Path], typer.Argument(metavar="TABLE_OR_RUN", help="Prediction tables or run folders.")],
    reference: Annotated[str, typer.Option(help="What every other method is compared with: [RUN:][BACKBONE/]METHOD.")],
    out: Annotated[Path, typer.Option(help="Folder for the report.")] = Path("results/compare"),
    ece_bins: Annotated[int, typer.Option(min=2, max=100, help="Bins of ECE and the reliability diagrams.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the bootstrap.")] = 42,
    **settings: Any,
) -> None:
    """Compare predictions made anywhere, paired by patient."""
    from cvrunner.commands.compare import compare, named

    show(compare(named(sources), reference, out, _config(ece_bins=ece_bins, seed=seed, **settings)), out)


@command
@with_flags({"Machines": {key: SHARED_FLAGS["Machines"][key] for key in ("address", "executor")}})
def doctor(
    out: Annotated[Path, typer.Option(help="Where the run folder will be.")] = Path("results"), **settings: Any
) -> None:
    """Check every node's versions, GPUs, memory and disks, with a real training step. Fails if a study would."""
    from cvrunner.commands.doctor import doctor
    from cvrunner.report.terminal import console, show_checks

    places = doctor(_config(out=local_path(out), **settings))
    rows = [
        (place, each.name, each.state, each.result, each.advice) for place, checks in places.items() for each in checks
    ]
    show_checks(rows, console())
    raise typer.Exit(any(each.state == "fault" for checks in places.values() for each in checks))


@command
def status(run: RunArgument) -> None:
    """Show the progress and the failures of a live or dead run."""
    from cvrunner.commands.status import describe_status

    typer.echo(printable("\n".join(describe_status(run))))


def _config(config: Path | None = None, **overrides: Any) -> "Config":
    from cvrunner.config.loading import load_config

    return load_config(config, **overrides)


def _cohort(config: "Config", out: Path) -> "Cohort":
    """Reads the cohort without importing torch, so that a wrong table is refused at once."""
    from cvrunner.plan.study import configured_cohort

    return configured_cohort(config, out)


def _study(design: Design, config: "Config", dry: bool = False) -> None:
    if config.targets:
        return _benchmark(design, config, dry)
    cohort = _cohort(config, config.for_design(design).out_path)

    from cvrunner.commands.dry_run import dry_run
    from cvrunner.commands.run_study import run_study
    from cvrunner.engine.recording import study_in_folder
    from cvrunner.report.terminal import console
    from cvrunner.runs.folder import RunFolder
    from cvrunner.runs.status_file import record_interruption

    study = study_in_folder(design, config, cohort)
    folder = RunFolder(study.config.out_path.absolute())
    with if_killed(None if dry else partial(record_interruption, folder)), progress_display() as display:
        if dry:
            return dry_run(study, display)
        results = run_study(study, display)
    show(results, folder.report.path() if config.report else None)
    if not config.report:
        run = shlex.quote(str(study.config.out_path))
        console().print(printable(f"No report was written. To write it, run: cvrunner report {run}"))


def _benchmark(design: Design, config: "Config", dry: bool) -> None:
    from cvrunner.commands.benchmark.run import dry_run_benchmark, run_benchmark
    from cvrunner.engine.benchmark import benchmark_in_folder
    from cvrunner.report.terminal import console, show_benchmark
    from cvrunner.runs.folder import RunFolder
    from cvrunner.runs.status_file import record_interruption

    benchmark = benchmark_in_folder(design, config)
    folder = RunFolder(benchmark.config.out_path.absolute())
    with if_killed(None if dry else partial(record_interruption, folder)), progress_display() as display:
        if dry:
            return dry_run_benchmark(benchmark, display)
        results = run_benchmark(benchmark, display)
    show_benchmark(results, folder.report.path() if config.report else None, console())
