"""The report's figures. Each is a function from results to a drawing, and is listed here with its title."""

from collections.abc import Callable

from cvrunner.report.figures import (
    decisions,
    differences,
    fitted,
    galleries,
    learning,
    profiles,
    reliability,
    roc_curves,
    score_rows,
    trials,
)
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import Results

# name: title, function. A function returns a sentence where there is nothing to draw.
Figures = dict[str, tuple[str, Callable[[Results], Drawing | str]]]

OF_PATIENTS: Figures = {
    "roc": ("ROC curve", roc_curves.roc),
    "calibration": ("Calibration curve", reliability.calibration),
    "confusion": ("Confusion matrix", decisions.confusion_matrices),
    "decision_curve": ("Decision curve", decisions.decision_curve),
    "forest": ("Paired differences in {metric}", differences.forest),
    "methods": ("The methods side by side", score_rows.methods),
    "curves": ("{Noun} ROC and precision-recall curves", roc_curves.curves),
    "patient_reliability": ("{Noun}-level reliability", reliability.of_patients),
    "patient_differences": ("The {noun}s behind the differences", differences.patient_differences),
    "decision_changes": ("{Noun}s whose decision changes", differences.decision_changes),
}
OF_RUNS: Figures = {
    "subgroups": ("Results by subgroup", score_rows.subgroups),
    "sites": ("Results by site", score_rows.sites),
    "learning_curve": ("Learning curve", learning.learning_curve),
    "errors": ("The most confident errors", galleries.errors),
    "examples": ("Example images", galleries.examples),
    "image_reliability": ("Image-level reliability", reliability.of_images),
    "profiles": ("Each {noun} by {magnification}", profiles.profiles),
    "fold_parameters": ("What each fold calibrated", fitted.fold_parameters),
    "attention": ("Attention by {magnification}", fitted.attention),
    "training": ("Training curves", fitted.curves),
}
OF_SEARCHES: Figures = {"trials": ("The trials of the search", trials.trials)}
OF_PICTURES = ("examples", "errors")  # these show patients' images


def of(results: Results) -> Figures:
    """Without the figures of a table that the study lacks."""
    if not results.run:
        return OF_PATIENTS
    clinical = results.clinical
    tables = {
        "subgroups": clinical.subgroups,
        "sites": clinical.sites,
        "learning_curve": clinical.learning_curve,
        "trials": results.run.stored.trials,
    }
    lacking = [name for name, table in tables.items() if table.empty]
    return {name: figure for name, figure in (OF_PATIENTS | OF_RUNS | OF_SEARCHES).items() if name not in lacking}
