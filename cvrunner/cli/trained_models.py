"""The commands that put a run's trained models to use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cvrunner
from cvrunner.cli.application import RunArgument, command, progress_display
from cvrunner.cli.flags import (
    LABEL_FLAGS,
    TABLE_FLAGS,
    TRUST_HELP,
    with_flags,
)

if TYPE_CHECKING:
    pass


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
    explain(run, options, out, progress_display())
