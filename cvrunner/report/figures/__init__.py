"""Lists the report's figures by name. Each has a title, and a function from the results to a drawing."""

from collections.abc import Callable

from cvrunner.report.figures import aggregation, curves, decisions, differences, forest_plots, galleries, training
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import Results, for_targets
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

# A function returns a sentence where there is nothing to draw, and None for a target that it does not suit.
Figures = dict[str, tuple[str, Callable[[Results], Drawing | str | None]]]

PATIENT_FIGURES: Figures = {
    "roc": ("ROC curve", for_targets({Binary: curves.roc, Target: curves.roc_by_class})),
    "calibration": (
        "Calibration curve",
        for_targets({Binary: curves.calibration, Target: curves.calibration_by_class}),
    ),
    "confusion": ("Confusion matrix", decisions.confusion_matrices),
    "decision_curve": ("Decision curve", decisions.decision_curve),
    "forest": ("Paired differences in {metric}", differences.forest),
    "methods": ("The methods side by side", forest_plots.methods),
    "curves": ("{Noun} ROC and precision-recall curves", curves.roc_and_precision_recall),
    "patient_reliability": ("{Noun}-level reliability", curves.patient_reliability),
    "patient_differences": ("The {noun}s behind the differences", differences.patient_differences),
    "decision_changes": ("{Noun}s whose decision changes", differences.decision_changes),
}
RUN_FIGURES: Figures = {
    "subgroups": ("Results by subgroup", forest_plots.subgroups),
    "sites": ("Results by site", forest_plots.sites),
    "learning_curve": ("Learning curve", training.learning_curve),
    "errors": ("The most confident errors", galleries.errors),
    "examples": ("Example images", galleries.examples),
    "image_reliability": ("{Row}-level reliability", curves.image_reliability),
    "profiles": ("Each {noun} by {magnification}", aggregation.profiles),
    "fold_parameters": ("What each fold calibrated", aggregation.fold_parameters),
    "attention": ("Attention by {magnification}", aggregation.attention),
    "training": ("Training curves", training.training_curves),
}
SEARCH_FIGURES: Figures = {"trials": ("The trials of the search", training.trials)}
IMAGE_GALLERIES = ("examples", "errors")  # these show patients' images


def available(results: Results) -> Figures:
    """Returns every figure but those that plot a table which the study lacks."""
    if not results.run:
        return PATIENT_FIGURES
    tables = {name: getattr(results.clinical, name) for name in ("subgroups", "sites", "learning_curve")}
    lacking = [name for name, table in (tables | {"trials": results.stored.trials}).items() if table.empty]
    every = PATIENT_FIGURES | RUN_FIGURES | SEARCH_FIGURES
    return {name: figure for name, figure in every.items() if name not in lacking}
