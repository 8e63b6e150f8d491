"""What should worry the reader, and what to do about it."""

from typing import TYPE_CHECKING

from cvrunner.report.concerns import about_fitting, about_scores, about_study
from cvrunner.report.concerns.concern import Concern

if TYPE_CHECKING:
    from cvrunner.report.results import Results

__all__ = ["Concern", "concerns_of"]


def concerns_of(results: "Results") -> list[Concern]:
    """The gravest come first, because the page folds the later ones away."""
    checks = [about_scores.few_groups, about_scores.useless_probabilities]
    if results.run:
        checks = [about_study.audit_findings, about_scores.pooled_sites, about_study.late_declaration, *checks]
        checks += [about_fitting.harmful_calibration, about_fitting.network_warnings, about_fitting.flat_members]
        checks += [about_fitting.failed_trials, about_study.sites_as_groups, about_fitting.bounded_temperatures]
        checks += [about_fitting.collapsed_attention, about_study.missing_refits, about_study.unused_labels]
    found = [*(concern for check in checks for concern in check(results)), *map(Concern, results.notes)]
    return list({concern.text: concern for concern in reversed(found)}.values())[::-1]
