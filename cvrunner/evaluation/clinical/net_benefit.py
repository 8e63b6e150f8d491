"""The old path of names that have moved."""

# ruff: noqa: F401
from cvrunner.evaluation.clinical.curves import decision_curve_table
