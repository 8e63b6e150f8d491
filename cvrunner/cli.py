"""The command line. Heavy imports wait until a command needs them, so that --help is quick."""

import inspect
import os
import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.markup import escape

import cvrunner
from cvrunner.errors import InputError, RunError

if TYPE_CHECKING:
    from cvrunner.config import Config, Design
    from cvrunner.report.results import Results

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]

# Each flag of a study sets the config key that it is listed under: type, flag, help.
Flags = dict[str, tuple[Any, str, str]]
TABLE_FLAGS: Flags = {
    "positive": (list[str], "--positive", "A label that counts as positive, where that is not evident. Repeatable."),
    "image_root": (Path, "--image-root", "Where a table's paths start. Default: the table's folder."),
    **{
        f"{role}_column": (str, f"--{role}-column", f"The table's name for its {role} column.")
        for role in ("image", "patient", "label", "magnification", "group")
    },
}
DATA_HELP = "A table of images, folders laid out as label/patient/[magnification/]image, or BreakHis."
DATA_FLAGS: Flags = {
    "data": (Path, "--data", f"{DATA_HELP} Default: $CVRUNNER_DATA."),
    "config": (
        Path,
        "--config",
        "A YAML file of settings, or laptop, paper, confirmatory or search. Flags override it.",
    ),
    "group_by": (str, "--group-by", "What no split may cut: group (the default), patient, or any other column."),
    "duplicates": (str, "--duplicates", "Patients who share identical images: join their groups (default) or report."),
}
SHARED_FLAGS: dict[str, Flags] = {
    "Data": {
        **DATA_FLAGS,
        "out": (Path, "--out", "Run folder; repeat the command to carry on in it. Default: results/COMMAND."),
        "splits": (Path, "--splits", "Your own folds, or an earlier run's splits.csv."),
        "examples": (bool, "--examples/--no-examples", "Keep example images for the report. Default: yes."),
        "track": (list[str], "--track", "Also send curves and metrics to tensorboard or mlflow. Repeatable."),
        "dry_run": (bool, "--dry-run", "Check the images, write the splits and estimate the cost; train nothing."),
    },
    "Tables": TABLE_FLAGS,
    "Training": {
        "backbones": (list[str], "--backbone", "A timm name, hf-hub:OWNER/NAME or ARCHITECTURE=FILE. Repeatable."),
        "frozen": (bool, "--frozen/--no-frozen", "Embed each image once and fit logistic regressions."),
        "pretrained": (bool, "--pretrained/--no-pretrained", "Start from pretrained weights. Default: yes."),
        "select": (str, "--select", "Primary and secondary backbone: listed (the first two) or validation."),
        "epochs": (int, "--epochs", "The most epochs a fit trains. Default: 30."),
        "learning_rate": (float, "--learning-rate", "Default: 1e-4."),
        "batch_size": (int, "--batch-size", "Default: 32."),
        "schedule": (str, "--schedule", "plateau (stops early; the default) or cosine (fixed length)."),
        "image_size": (int, "--image-size", "Side of the network's input, in pixels. Default: 224."),
        "seed": (int, "--seed", "Seed of the splits and the training. Default: 42."),
    },
    "Machines": {
        "address": (str, "--address", "A Ray cluster: HOST:PORT or auto. Default: $RAY_ADDRESS, else a private Ray."),
        "gpus_per_fit": (float, "--gpus-per-fit", "0.5 packs two fits on a card. Default: 1 where there are GPUs."),
        "cpus_per_fit": (int, "--cpus-per-fit", "Threads of each fit. Default: a share of the node."),
        "max_concurrent_fits": (int, "--max-concurrent-fits", "Default: as many as the machines hold."),
        "wait_minutes": (float, "--wait-minutes", "How long to wait for a node before giving up. Default: 30."),
    },
}
FOLD_FLAGS: Flags = {
    "folds": (int, "--folds", "Outer folds. Default: 5."),
    "repeats": (int, "--repeats", "Default: 3."),
    "inner_folds": (int, "--inner-folds", "Members of each fold. Default: 4."),
}
AUDIT_FLAGS: Flags = {
    "backbones": (list[str], "--backbone", "The frozen backbone. Default: resnet50.a1_in1k."),
    **{key: SHARED_FLAGS["Training"][key] for key in ("pretrained", "image_size", "seed")},
    **{key: FOLD_FLAGS[key] for key in ("folds", "repeats")},
}
DEMO: dict[str, Any] = {
    "backbones": ["test_resnet", "test_convnext"],
    "pretrained": False,
    "image_size": 48,
    "epochs": 6,
    "learning_rate": 2e-3,
    "batch_size": 16,
    "schedule": "cosine",
    "repeats": 2,
}


def with_flags(panels: dict[str, Flags]) -> Callable[[Any], Any]:
    """Gives a command that takes `**settings` the signature that Typer reads."""

    def decorate(command: Any) -> Any:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    kind | None, typer.Option(flag, help=escape(text), rich_help_panel=panel, show_default=False)
                ],
            )
            for panel, flags in panels.items()
            for key, (kind, flag, text) in flags.items()
        ]
        command.__signature__ = inspect.Signature(own + added)
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

    return decorate


@contextmanager
def exit_status() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except OSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except (KeyboardInterrupt, SystemExit):  # once Ray runs, it turns SIGTERM into SystemExit
        typer.echo("Stopped. Repeat the command to carry on.", err=True)
        raise typer.Exit(130) from None


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cvrunner {cvrunner.__version__}")
        raise typer.Exit


@app.callback()
def main(version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """Patient-disjoint evaluation of image classifiers, with paired statistics."""


@app.command()
@with_flags({"Cross-validation": FOLD_FLAGS, **SHARED_FLAGS})
def cv(**settings: Any) -> None:
    """Run repeated stratified group cross-validation."""
    with exit_status():
        _study("cv", **settings)


@app.command()
@with_flags(SHARED_FLAGS)
def fixed_split(**settings: Any) -> None:
    """Run one patient-disjoint train, validation and test split."""
    with exit_status():
        _study("fixed-split", **settings)


@app.command()
def demo(out: Annotated[Path, typer.Option(help="Run folder.")] = Path("results/demo")) -> None:
    """Cross-validate two small networks on a synthetic cohort. Downloads nothing."""
    from tempfile import TemporaryDirectory

    from cvrunner.cohort.synthetic import write_synthetic_cohort

    with exit_status(), TemporaryDirectory() as data:
        write_synthetic_cohort(Path(data))
        _study("cv", data=data, out=out, **DEMO)


@app.command()
def init(file: Annotated[Path, typer.Argument(help="The config to write.")] = Path("cvrunner.yaml")) -> None:
    """Write a commented config to start from."""
    from cvrunner.config import BUNDLED

    with exit_status():
        try:
            with file.open("x") as config:
                config.write((BUNDLED / "starter.yaml").read_text().replace("cvrunner.yaml", shlex.quote(str(file))))
        except FileExistsError:
            raise InputError(f"{file} exists already. Give another name.") from None
        typer.echo(f"Wrote {file}. Say in it where your images are.")


@app.command()
@with_flags({"Data": DATA_FLAGS, "Tables": TABLE_FLAGS, "Scores": AUDIT_FLAGS})
def audit(
    out: Annotated[Path, typer.Option(help="Folder for the findings.")] = Path("results/audit"),
    scores: Annotated[bool, typer.Option(help="Also measure what a split by image would claim.")] = True,
    **settings: Any,
) -> None:
    """Look for duplicates, misspelt ids and shortcuts, and measure the leak of a split by image."""
    from cvrunner.audit import command
    from cvrunner.display import Display, console

    with exit_status():
        command.audit(_config(**settings), out, scores, Display(console()))


@app.command()
@with_flags({"Tables": TABLE_FLAGS})
def predict(
    run: RunArgument,
    data: Annotated[Path, typer.Option(help="The new patients: a table or folders, with or without labels.")],
    out: Annotated[Path, typer.Option(help="CSV file of patients. NAME-images.csv goes beside it.")],
    method: Annotated[list[str] | None, typer.Option(help="[BACKBONE/]METHOD. Repeatable. Default: all.")] = None,
    allow_seen: Annotated[bool, typer.Option("--allow-seen", help="Score patients that the run trained on.")] = False,
    **settings: Any,
) -> None:
    """Score new patients with a finished run. For research, not for diagnosis."""
    with exit_status():
        cvrunner.predict(run, data, out, methods=method or (), allow_seen=allow_seen, **settings)


@app.command()
def report(
    run: RunArgument,
    examples: Annotated[bool, typer.Option(help="Show example images of patients, if the run kept any.")] = True,
) -> None:
    """Rebuild a run's tables, figures and report.html from its stored predictions."""
    from cvrunner.report.build import RUN_REPORT, report_run
    from cvrunner.run_folder import RunFolder

    with exit_status():
        folder = RunFolder(run)
        folder.require_record()
        with folder.locked(RUN_REPORT):
            _show(report_run(folder, examples), folder.report)


@app.command()
def compare(
    sources: Annotated[list[Path], typer.Argument(metavar="TABLE_OR_RUN...", help="Prediction tables or run folders.")],
    reference: Annotated[str, typer.Option(help="What every other method is compared with: [RUN:][BACKBONE/]METHOD.")],
    out: Annotated[Path, typer.Option(help="Folder for the report.")] = Path("results/compare"),
    positive: Annotated[list[str] | None, typer.Option(help="The label that a table's probabilities are of.")] = None,
    ece_bins: Annotated[int, typer.Option(min=2, max=100, help="Bins of ECE and the reliability diagrams.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the bootstrap.")] = 42,
) -> None:
    """Compare predictions made anywhere, paired by patient."""
    from cvrunner import comparison

    with exit_status():
        _show(comparison.compare(comparison.named(sources), reference, out, positive or (), ece_bins, seed), out)


@app.command()
def status(run: RunArgument) -> None:
    """Show the progress and the failures of a live or dead run."""
    from cvrunner.run_folder import RunFolder
    from cvrunner.status import describe

    with exit_status():
        typer.echo("\n".join(describe(RunFolder(run))))


def _config(config: Path | None = None, **overrides: Any) -> "Config":
    from cvrunner.config import load_config

    settings = load_config(config, **overrides)
    if settings.data is None:
        return load_config(config, **overrides | {"data": os.environ.get("CVRUNNER_DATA") or None})
    return settings


def _study(design: "Design", dry_run: bool | None = None, **overrides: Any) -> None:
    settings = _config(**overrides)

    from cvrunner import study
    from cvrunner.display import Display, console
    from cvrunner.report.build import report_run

    # A scheduler ends a job with SIGTERM; that is an interruption like any other.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prepared = study.prepare(design, settings)
    with Display(console()) as display:
        if dry_run:
            return study.dry_run(prepared, display)
        results = study.run(prepared, display, report_run)
    _show(results, prepared.folder.report)


def _show(results: "Results", folder: Path) -> None:
    from cvrunner.display import console, show_results

    show_results(results, console())
    typer.echo(f"Report: {folder / 'report.html'}")
