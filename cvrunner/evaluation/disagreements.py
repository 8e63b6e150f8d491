"""The old path of names that have moved."""

from cvrunner.evaluation import paired, predictions

decisions_wrong, drivers = predictions.misclassification_rates, paired.largest_differences
