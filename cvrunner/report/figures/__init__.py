"""The report's figures. Each is a function from results to a drawing, and is listed here with its title."""

from collections.abc import Callable

from cvrunner.report.figures import differences, images, patients, training, trials
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import Results

# name: title, function. A function returns a sentence where there is nothing to draw.
Figures = dict[str, tuple[str, Callable[[Results], Drawing | str]]]

OF_PATIENTS: Figures = {
    "methods": ("The methods side by side", patients.methods),
    "curves": ("{Noun} ROC and precision-recall curves", patients.curves),
    "confusion": ("Confusion matrices", patients.confusion_matrices),
    "patient_reliability": ("{Noun}-level reliability", patients.reliability),
    "forest": ("Paired differences in Brier score", differences.forest),
    "patient_differences": ("The {noun}s behind the differences", differences.patient_differences),
    "decision_changes": ("{Noun}s whose decision changes", differences.decision_changes),
}
OF_RUNS: Figures = {
    "examples": ("Example images", images.examples),
    "image_reliability": ("Image-level reliability", images.reliability),
    "profiles": ("Each {noun} across magnifications", images.profiles),
    "fold_parameters": ("Temperatures and magnification weights", training.fold_parameters),
    "attention": ("Attention by magnification", training.attention),
    "training": ("Training curves", training.curves),
}
OF_SEARCHES: Figures = {"trials": ("The trials of the search", trials.trials)}


def of(results: Results) -> Figures:
    if not results.run:
        return OF_PATIENTS
    return OF_PATIENTS | OF_RUNS | ({} if results.run.stored.trials.empty else OF_SEARCHES)
