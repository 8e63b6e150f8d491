"""Finds what should worry the reader in the cohort, the scores and the fits, and says what to do about it."""

from typing import TYPE_CHECKING

from cvrunner.report.concerns import calibration, fits, scores, study
from cvrunner.report.concerns.concern import Concern

if TYPE_CHECKING:
    from cvrunner.report.results import Results

__all__ = ["Concern", "find_concerns"]

OF_CLASSES = (
    *(scores.pooled_sites, scores.classes_never_predicted),
    *(calibration.miscalibration, calibration.harmful_calibration),
)


def find_concerns(results: "Results") -> list[Concern]:
    """Returns the gravest concerns first, because the page folds the later ones away."""
    checks = [scores.few_groups, calibration.probabilities_without_skill, scores.classes_never_predicted]
    checks += [calibration.miscalibration, calibration.calibration_metrics_off]
    if results.run:
        checks = [study.audit_findings, scores.pooled_sites, study.late_declaration, *checks]
        checks += [calibration.harmful_calibration, fits.loading_warnings, fits.underfitted_members, fits.failed_trials]
        checks += [study.sites_as_groups, calibration.bounded_temperatures, fits.collapsed_attention]
        checks += [study.missing_refits, study.unused_labels]
    checks = [check for check in checks if results.target.predicts_classes or check not in OF_CLASSES]
    return list(dict.fromkeys(concern for check in (*checks, study.notes) for concern in check(results)))
