"""The old path of names that have moved."""

from cvrunner.evaluation import paired, predictions

decisions_wrong, drivers = predictions.misclassification_rates, paired.most_influential_patients
