"""The commands that put a run's trained models to use."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cvrunner
from cvrunner.cli.application import RunArgument, command, progress_display
from cvrunner.cli.flags import LABEL_FLAGS, SHARED_FLAGS, TABLE_FLAGS, TRUST_HELP, Flags, with_flags
from cvrunner.cli.stopping import if_killed

ModelArgument = Annotated[Path, typer.Argument(metavar="RUN_OR_MODEL", help="A run folder, or an exported model.")]
AllowSeen = Annotated[bool, typer.Option("--allow-seen", help="Score patients that the run trained on.")]
Trusted = Annotated[bool, typer.Option("--trust-remote-code", help=TRUST_HELP)]
Texts = list[str] | None
VALIDATION_FLAGS: Flags = {
    **{key: SHARED_FLAGS["Analysis"][key] for key in ("subgroup", "characteristics")},
    "site_column": (str, "--site-column", "A column of sites, for results by site. Default: the run's."),
}


@command
@with_flags({"Machines": SHARED_FLAGS["Machines"]})
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(help="The model's file.")] = Path("model.cvrunner"),
    arm: Annotated[Texts, typer.Option(help="Repeatable. Default: that of the primary model.")] = None,
    method: Annotated[Texts, typer.Option(help="[ARM/]METHOD. Repeatable. Default: the primary method.")] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write the network and its calibration as ONNX.")] = False,
    hashes: Annotated[bool, typer.Option(help="Keep salted hashes, to recognise a file that it trained on.")] = True,
    features: Annotated[Texts, typer.Option(help="The run's own bags, if they have moved: [ARM=]DIR.")] = None,
    image_root: Annotated[Path | None, typer.Option(help="The folder of the run's images, if it has moved.")] = None,
    trust_remote_code: Trusted = False,
    **settings: Any,
) -> None:
    """Train a run's procedure on all its patients, and write it as one file that holds none of them."""
    settings |= {"features": features, "image_root": image_root, "trust_remote_code": trust_remote_code}
    with if_killed():
        cvrunner.export(run, out, arms=arm or (), methods=method or (), onnx=onnx, hashes=hashes, **settings)


@command
@with_flags({"Tables": TABLE_FLAGS, "Labels": LABEL_FLAGS})
def predict(
    run: ModelArgument,
    data: Annotated[Path, typer.Option(help="The new patients: a table or folders, with or without labels.")],
    out: Annotated[Path, typer.Option(help="CSV file of patients. NAME-images.csv goes beside it.")],
    method: Annotated[list[str] | None, typer.Option(help="[BACKBONE/]METHOD. Repeatable. Default: all.")] = None,
    features: Annotated[
        list[str] | None, typer.Option(help="The new bags' folder: DIR, or ARM=DIR. Repeatable.")
    ] = None,
    allow_seen: AllowSeen = False,
    trust_remote_code: Trusted = False,
    **settings: Any,
) -> None:
    """Score new patients with a finished run or an exported model. For research, not for diagnosis."""
    settings |= {"features": features} if features else {}
    cvrunner.predict(
        run, data, out, methods=method or (), allow_seen=allow_seen, trust_remote_code=trust_remote_code, **settings
    )


@command
@with_flags({"Analysis": VALIDATION_FLAGS, "Tables": TABLE_FLAGS, "Labels": LABEL_FLAGS})
def validate(
    run: ModelArgument,
    data: Annotated[Texts, typer.Option(help="A labelled cohort: [NAME=]TABLE, or folders. Repeatable.")] = None,
    out: Annotated[Path, typer.Option(help="Folder for the report.")] = Path("results/external"),
    config: Annotated[Path | None, typer.Option(help="A YAML file of `cohorts`, each with its own settings.")] = None,
    method: Annotated[
        Texts, typer.Option(help="[ARM/]METHOD. Repeatable. Default: those that lead or were declared.")
    ] = None,
    features: Annotated[
        Texts, typer.Option(help="The bags' folder: one for each cohort in order, or [COHORT:][ARM=]DIR. Repeatable.")
    ] = None,
    allow_seen: AllowSeen = False,
    trust_remote_code: Trusted = False,
    **settings: Any,
) -> None:
    """Score labelled cohorts with a locked model, and write the report of an external validation."""
    settings |= {"features": features, "allow_seen": allow_seen, "trust_remote_code": trust_remote_code}
    validation = cvrunner.validate(run, data, out, config=config, methods=method or (), **settings)
    progress_display().say(f"{validation!r}\nReport: {validation.report}")


@command
def explain(
    run: Annotated[Path, typer.Argument(metavar="RUN_OR_VALIDATION", help="The folder of a run, or of `validate`.")],
    patient: Annotated[str, typer.Option(help="The id of one of its patients.")],
    out: Annotated[Path, typer.Option(help="Folder for the pictures.")] = Path("results/explain"),
    arm: Annotated[str | None, typer.Option("--arm", "--backbone", help="Default: the first arm.")] = None,
    of_class: Annotated[str | None, typer.Option("--class", help="Default: the positive, or the likeliest.")] = None,
    image: Annotated[str, typer.Option(help="Only the images or bags whose name holds this text.")] = "",
    slides: Annotated[Path | None, typer.Option(help="Folder of the slides, to draw a bag over.")] = None,
    features: Annotated[Path | None, typer.Option(help="The arm's folder of bags, if it has moved.")] = None,
    image_root: Annotated[Path | None, typer.Option(help="The folder of the images, if it has moved.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
    cohort: Annotated[str | None, typer.Option(help="The validation's cohort, if several have that id.")] = None,
    model: Annotated[Path | None, typer.Option(help="The validation's run or model, if it has moved.")] = None,
) -> None:
    """Draw where the models that held a patient out looked. For research, not for diagnosis."""
    from cvrunner.commands.explain import ExplainOptions, explain

    options = ExplainOptions(
        patient, arm, of_class, image, slides, features, image_root, trust_remote_code, cohort, model
    )
    explain(run, options, out, progress_display())
