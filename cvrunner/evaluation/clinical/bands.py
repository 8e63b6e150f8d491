"""The old path of names that have moved."""

# ruff: noqa: F401, I001
from cvrunner.evaluation.clinical.curves import bins_of_equal_size, calibration_points
from cvrunner.evaluation.clinical import curves

GRID, band, sensitivities = curves.ROC_GRID, curves.pointwise_band, curves.weighted_roc_curves
