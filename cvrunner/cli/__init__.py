"""The command line. Heavy imports wait until a command needs them, so that --help is quick."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import cvrunner
from cvrunner.cli.flags import (
    AUDIT_FLAGS,
    BACKBONE_FLAGS,
    COMPARED_TABLE_FLAGS,
    DATA_FLAGS,
    FOLD_FLAGS,
    LABEL_FLAGS,
    OUTCOME_FLAGS,
    SHARED_FLAGS,
    SLIDE_FLAGS,
    TABLE_FLAGS,
    TRUST_HELP,
    VERDICT_FLAGS,
    require_single_values,
    with_flags,
)
from cvrunner.cli.stopping import STOPPED_STATUS, if_killed, say_stopped
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import printable
from cvrunner.core.versions import VERSION

if TYPE_CHECKING:
    from cvrunner.cohort.cohort import Cohort
    from cvrunner.config.config import Config
    from cvrunner.report.results import Results
    from cvrunner.report.terminal import ProgressDisplay

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
DRY_RUN_HELP = "Check the images, write the splits and estimate the cost; train nothing."
DryRun = Annotated[bool, typer.Option("--dry-run", help=DRY_RUN_HELP)]


@contextmanager
def exit_status() -> Iterator[None]:
    """Turns an expected failure into a message and an exit status, without a traceback."""
    try:
        yield
    except (InputError, RunError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except OSError as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        raise typer.Exit(1) from None
    except (KeyboardInterrupt, SystemExit):  # while Ray starts, it turns SIGTERM into SystemExit
        say_stopped()
        raise typer.Exit(STOPPED_STATUS) from None


class StrictCommand(TyperCommand):
    """Refuses a repeated flag, where Typer's own command keeps the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args.copy())  # the parser empties its list
        with exit_status():
            require_single_values(self.params, args)
        return rest


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers a command. Its paths arrive as `local_path` returns them, and its errors become an exit status."""

    def checked(value: object) -> object:
        if isinstance(value, list):
            return [checked(each) for each in value]
        return local_path(value) if isinstance(value, Path) else value

    @wraps(function)
    def run(**arguments: object) -> None:
        with exit_status():
            function(**{name: checked(value) for name, value in arguments.items()})

    return app.command(cls=StrictCommand)(run)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cvrunner {VERSION}")
        raise typer.Exit


@app.callback()
def main(version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """Patient-disjoint evaluation of image classifiers, with paired statistics."""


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
    """Cross-validate two small networks on a synthetic cohort. Downloads nothing."""
    from cvrunner.commands.getting_started import demo_config

    with demo_config(out) as config:
        _study("cv", config)


@command
def example(folder: Annotated[Path, typer.Argument(help="Where to put it.")] = Path("tutorial")) -> None:
    """Write the tutorial's synthetic cohort: images, and two spreadsheets that list them."""
    from cvrunner.commands.getting_started import write_example

    write_example(folder)
    typer.echo(f"Wrote {folder / 'cohort.xlsx'}, {folder / 'new.xlsx'} and their synthetic images.")


@command
def init(file: Annotated[Path, typer.Argument(help="The config to write.")] = Path("cvrunner.yaml")) -> None:
    """Write a commented config to start from."""
    from cvrunner.commands.getting_started import write_starter

    write_starter(file)
    typer.echo(f"Wrote {file}. Say in it where your images are.")


@command
@with_flags({"Data": DATA_FLAGS, "Tables": TABLE_FLAGS, "Labels": OUTCOME_FLAGS, "Scores": AUDIT_FLAGS})
def audit(
    out: Annotated[Path, typer.Option(help="Folder for the findings.")] = Path("results/audit"),
    scores: Annotated[bool, typer.Option(help="Also measure what a split by image would claim.")] = True,
    **settings: Any,
) -> None:
    """Look for duplicates, misspelt ids and shortcuts, and measure the leak of a split by image."""
    from cvrunner.plan.benchmark import target_configs

    config = _config(**settings)
    of_targets = [(own, own.out_path) for own in target_configs(config, out).values()] if config.targets else []
    for own, folder in of_targets or [(config, out)]:
        cohort = _cohort(own, folder)

        from cvrunner.commands.audit import audit

        audit(own, cohort, folder, scores, _display())


@command
@with_flags({"Tables": TABLE_FLAGS, "Labels": LABEL_FLAGS})
def predict(
    run: RunArgument,
    data: Annotated[Path, typer.Option(help="The new patients: a table or folders, with or without labels.")],
    out: Annotated[Path, typer.Option(help="CSV file of patients. NAME-images.csv goes beside it.")],
    method: Annotated[list[str] | None, typer.Option(help="[BACKBONE/]METHOD. Repeatable. Default: all.")] = None,
    features: Annotated[
        list[str] | None, typer.Option(help="The new bags' folder: DIR, or ARM=DIR. Repeatable.")
    ] = None,
    allow_seen: Annotated[bool, typer.Option("--allow-seen", help="Score patients that the run trained on.")] = False,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help=TRUST_HELP)] = False,
    **settings: Any,
) -> None:
    """Score new patients with a finished run. For research, not for diagnosis."""
    settings |= {"features": features} if features else {}
    cvrunner.predict(
        run, data, out, methods=method or (), allow_seen=allow_seen, trust_remote_code=trust_remote_code, **settings
    )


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

    with if_killed(), _display() as display:
        options = EmbedOptions(
            mpp, tile_size, min_tissue, slide_mpp, pt, min_saturation, min_contrast, keep_pen, masks, coords
        )
        embed(_config(**settings), options, out, display)


@command
def explain(
    run: RunArgument,
    patient: Annotated[str, typer.Option(help="The id of one of the run's patients.")],
    out: Annotated[Path, typer.Option(help="Folder for the pictures.")] = Path("results/explain"),
    arm: Annotated[str | None, typer.Option("--arm", "--backbone", help="Default: the first arm.")] = None,
    of_class: Annotated[str | None, typer.Option("--class", help="Default: the positive, or the likeliest.")] = None,
    image: Annotated[str, typer.Option(help="Only the images or bags whose name holds this text.")] = "",
    slides: Annotated[Path | None, typer.Option(help="Folder of the slides, to draw a bag over.")] = None,
    features: Annotated[Path | None, typer.Option(help="The arm's folder of bags, if it has moved.")] = None,
    image_root: Annotated[Path | None, typer.Option(help="The folder of the images, if it has moved.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
) -> None:
    """Draw where the models that held a patient out looked. For research, not for diagnosis."""
    from cvrunner.commands.explain import ExplainOptions, explain

    options = ExplainOptions(patient, arm, of_class, image, slides, features, image_root, trust_remote_code)
    explain(run, options, out, _display())


@command
def report(
    run: RunArgument,
    examples: Annotated[bool, typer.Option(help="Show example images of patients, if the run kept any.")] = True,
) -> None:
    """Rebuild a run's tables, figures and report.html from its stored predictions."""
    from cvrunner.commands.benchmark.pages import rebuild_benchmark_report
    from cvrunner.commands.report import rebuild_report
    from cvrunner.report.terminal import console, show_benchmark
    from cvrunner.runs.benchmark import BenchmarkFolder

    if (folder := BenchmarkFolder(run)).is_benchmark:
        return show_benchmark(rebuild_benchmark_report(folder, examples), run / "report", console())
    _show(rebuild_report(run, examples), run / "report")


@command
@with_flags(
    {
        "Tables": COMPARED_TABLE_FLAGS | {"patient_ids": SHARED_FLAGS["Data"]["patient_ids"]},
        "Labels": OUTCOME_FLAGS,
        "Verdicts": VERDICT_FLAGS,
    }
)
def compare(
    sources: Annotated[list[Path], typer.Argument(metavar="TABLE_OR_RUN...", help="Prediction tables or run folders.")],
    reference: Annotated[str, typer.Option(help="What every other method is compared with: [RUN:][BACKBONE/]METHOD.")],
    out: Annotated[Path, typer.Option(help="Folder for the report.")] = Path("results/compare"),
    ece_bins: Annotated[int, typer.Option(min=2, max=100, help="Bins of ECE and the reliability diagrams.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the bootstrap.")] = 42,
    **settings: Any,
) -> None:
    """Compare predictions made anywhere, paired by patient."""
    from cvrunner.commands.compare import compare, named

    _show(compare(named(sources), reference, out, _config(ece_bins=ece_bins, seed=seed, **settings)), out)


@command
@with_flags({"Machines": {key: SHARED_FLAGS["Machines"][key] for key in ("address", "executor")}})
def doctor(
    out: Annotated[Path, typer.Option(help="Where the run folder will be.")] = Path("results"), **settings: Any
) -> None:
    """Check every node's versions, GPUs, memory and disks, with a real training step. Fails if a study would."""
    from cvrunner.commands.doctor import doctor
    from cvrunner.report.terminal import console, show_checks

    places = doctor(_config(out=out, **settings))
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
    with if_killed(None if dry else partial(record_interruption, folder)), _display() as display:
        if dry:
            return dry_run(study, display)
        results = run_study(study, display)
    _show(results, folder.report.path() if config.report else None)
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
    with if_killed(None if dry else partial(record_interruption, folder)), _display() as display:
        if dry:
            return dry_run_benchmark(benchmark, display)
        results = run_benchmark(benchmark, display)
    show_benchmark(results, folder.report.path() if config.report else None, console())


def _display() -> "ProgressDisplay":
    from cvrunner.report.terminal import ProgressDisplay, console

    return ProgressDisplay(console())


def _show(results: "Results", folder: Path | None) -> None:
    from cvrunner.report.terminal import console, show_results

    show_results(results, folder, console())
