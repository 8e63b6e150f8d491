"""The tables that a clinical journal asks for. docs/clinical-measures.md gives each formula."""

from cvrunner.evaluation.clinical.calibration_lines import calibration_lines_table
from cvrunner.evaluation.clinical.characteristics import cohort_table
from cvrunner.evaluation.clinical.curves import decision_curve_table, learning_curve_table
from cvrunner.evaluation.clinical.operating_points import operating_points_table
from cvrunner.evaluation.clinical.subgroups import sites_table, subgroups_table
from cvrunner.evaluation.metrics import no_skill_table

__all__ = [
    "calibration_lines_table",
    "cohort_table",
    "decision_curve_table",
    "learning_curve_table",
    "no_skill_table",
    "operating_points_table",
    "sites_table",
    "subgroups_table",
]
