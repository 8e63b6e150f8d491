"""The flags of `cvrunner explain`."""

from pathlib import Path
from typing import Annotated

import typer


def explain(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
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
    from cvrunner.cli import exit_status
    from cvrunner.commands.explain import ExplainOptions, explain
    from cvrunner.report.terminal import Display, console

    options = ExplainOptions(patient, arm, of_class, image, slides, features, image_root, trust_remote_code)
    with exit_status():
        explain(run, options, out, Display(console()))
