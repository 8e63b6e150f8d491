"""Lists the report's figures by name. Each has a title, and a function from the results to a drawing."""

from collections.abc import Callable

from cvrunner.report.figures import (
    aggregation,
    continuous,
    curves,
    decisions,
    differences,
    forest_plots,
    galleries,
    survival,
    training,
)
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import Results, for_classes, for_targets
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.survival import Survival

# A function returns a sentence where there is nothing to draw, and None for a target that it does not suit.
Figures = dict[str, tuple[str, Callable[[Results], Drawing | str | None]]]

PATIENT_FIGURES: Figures = {
    "roc": ("ROC curve", for_targets({Binary: curves.roc, Classification: curves.roc_by_class})),
    "kaplan_meier": ("Kaplan-Meier curves of the risk groups", for_targets({Survival: survival.kaplan_meier})),
    "calibration": (
        "Calibration curve",
        for_targets(
            {Binary: curves.calibration, Classification: curves.calibration_by_class, Survival: survival.calibration}
        ),
    ),
    "predicted_observed": ("Predicted against observed", for_targets({Continuous: continuous.predicted_observed})),
    "bland_altman": ("Bland-Altman plot", for_targets({Continuous: continuous.bland_altman})),
    "confusion": ("Confusion matrix", for_classes(decisions.confusion_matrices)),
    "decision_curve": (
        "Decision curve",
        for_targets({Classification: decisions.decision_curve, Survival: survival.decision_curve}),
    ),
    "forest": ("Paired differences in {metric}", differences.forest),
    "methods": ("The methods side by side", forest_plots.methods),
    "curves": ("{Noun} ROC and precision-recall curves", for_classes(curves.roc_and_precision_recall)),
    "patient_reliability": ("{Noun}-level reliability", for_classes(curves.patient_reliability)),
    "patient_differences": ("The {noun}s behind the differences", differences.patient_differences),
    "decision_changes": ("{Noun}s whose decision changes", for_classes(differences.decision_changes)),
}
RUN_FIGURES: Figures = {
    "subgroups": ("Results by subgroup", forest_plots.subgroups),
    "sites": ("Results by site", forest_plots.sites),
    "learning_curve": ("Learning curve", training.learning_curve),
    "errors": ("The worst errors", galleries.errors),
    "examples": ("Example images", galleries.examples),
    "image_reliability": ("{Row}-level reliability", for_classes(curves.image_reliability)),
    "profiles": ("Each {noun} by {magnification}", for_classes(aggregation.profiles)),
    "fold_parameters": ("What each fold calibrated", aggregation.fold_parameters),
    "attention": ("Attention by {magnification}", aggregation.attention),
    "training": ("Training curves", training.training_curves),
}
SEARCH_FIGURES: Figures = {"trials": ("The trials of the search", training.trials)}
ADDED_FIGURES: Figures = {
    "added_subgroups": (
        "Results by subgroup (added afterwards)",
        lambda results: forest_plots.subgroups(own) if (own := results.added.of_subgroups) else None,
    )
}
IMAGE_GALLERIES = ("examples", "errors")  # these show patients' images


def available(results: Results) -> Figures:
    """Returns every figure but those that plot a table which the study lacks."""
    if not results.run:
        return PATIENT_FIGURES
    tables = {name: getattr(results.clinical, name) for name in ("subgroups", "sites", "learning_curve")}
    lacking = [name for name, table in (tables | {"trials": results.stored.trials}).items() if table.empty]
    every = PATIENT_FIGURES | RUN_FIGURES | SEARCH_FIGURES | (ADDED_FIGURES if results.added.of_subgroups else {})
    return {name: figure for name, figure in every.items() if name not in lacking}
