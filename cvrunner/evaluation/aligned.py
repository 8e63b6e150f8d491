"""The old path of names that have moved."""

# ruff: noqa: F401
from cvrunner.evaluation.predictions import PATIENT_COLUMNS, Predictions, model_ids_in, patient_columns


def per_patient(metric, p, labels, target):  # type: ignore[no-untyped-def]
    return target.metric(metric).terms(labels, p)
