"""The command that analyses a reader study."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cvrunner.cli.application import command
from cvrunner.cli.flags import FILE_FLAGS, LABEL_FLAGS, Flags, with_flags
from cvrunner.core.phrases import printable

COLUMN_FLAGS: Flags = {
    "patient_column": (str, "--patient-column", "The column of ids. Default: patient, or case."),
    "label_column": (str, "--label-column", "The column of true labels. Default: label, truth, or the model's."),
    "reader_column": (str, "--reader-column", "The column of readers, in long form. Default: reader."),
    "rating_column": (
        list[str],
        "--rating-column",
        "The column of ratings. Default: rating. In wide form, repeat it, or give 'reader*' or '{reader}_{condition}'.",
    ),
    "condition_column": (str, "--condition-column", "The column of conditions, such as with and without a model."),
    "unit_column": (str, "--unit-column", "What tells a patient's cases apart, such as the eye. Default: unit."),
    "group_column": (str, "--group-column", "The column of patients who are related. Default: group."),
    "group_by": (str, "--group-by", "What the jackknife leaves out: group (the default) or patient."),
    **FILE_FLAGS,
}
RATING_FLAGS: Flags = {
    "positive_rating": (
        str,
        "--positive-rating",
        "The lowest rating that counts as positive. Sensitivity and specificity need it, unless ratings are yes or no.",
    ),
    "rating_scale": (list[str], "--rating-scale", "All ratings, from the least suspicious: 1,2,3,4a,4b,5."),
    "reference": (str, "--reference", "The condition that the others are compared with. Default: every pair."),
    **{key: LABEL_FLAGS[key] for key in ("positive", "negative")},
}
MODEL_FLAGS: Flags = {
    "method": (str, "--method", "[BACKBONE/]METHOD, if the model's table has several."),
    "score_column": (str, "--score-column", "The column of the model's scores. Default: probability, or score."),
    "model_threshold": (float, "--model-threshold", "The lowest positive score. Default: the table's decisions."),
    "seed": (int, "--seed", "The seed of the bootstrap. Default: 42."),
}


@command
@with_flags({"The table of ratings": COLUMN_FLAGS, "Ratings and labels": RATING_FLAGS, "The model": MODEL_FLAGS})
def readers(
    ratings: Annotated[Path, typer.Argument(metavar="RATINGS", help="A table of ratings, in long or wide form.")],
    model: Annotated[
        Path | None, typer.Option(help="What predict wrote, a run or its patients.csv, or a table of ids and scores.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for the report.")] = Path("results/readers"),
    **settings: Any,
) -> None:
    """Compare the conditions of a reader study, or a model with the readers."""
    from cvrunner.api.readers import readers

    results = readers(ratings, out, model=model, **settings)
    typer.echo(f"{results!r}\nReport: {printable(str(results.report))}")
