"""The words for a reader study's metrics and comparisons."""

import pandas as pd

from cvrunner.cohort.ratings import MODEL, ReaderStudy
from cvrunner.evaluation.readers import MATCHED
from cvrunner.report.wording import difference_digits

MAX_DIGITS = 6
PHRASES = {
    "auroc": "AUROC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    MATCHED: "sensitivity at the readers' specificity",
    "observed_agreement": "observed agreement",
    "fleiss_kappa": "Fleiss's kappa",
    "weighted_kappa": "weighted kappa",
}


def who(condition: str, study: ReaderStudy) -> str:
    """Returns whose results a row holds, as in `the readers under 'aided'`."""
    if study.model and condition == MODEL:
        return "the model"
    return f"the readers under '{condition}'" if len(study.readings) > 1 else "the readers"


def comparison(condition: str, reference: str, study: ReaderStudy) -> str:
    if condition in study.readings:
        return f"condition '{condition}' minus condition '{reference}'"
    return f"the model minus {who(reference, study)}"


def signed_digits(row: pd.Series) -> int:
    """Returns enough decimals to see on which side of 0 each end of a difference's interval lies."""
    ends = [end for end in row[["low", "high"]] if end]
    enough = (digits for digits in range(difference_digits(row), MAX_DIGITS) if all(round(end, digits) for end in ends))
    return next(enough, MAX_DIGITS)


def positive_ratings(study: ReaderStudy) -> str:
    """Returns a sentence on what counted as a positive reading."""
    scale = study.scale
    span = f"Ratings ran from {scale.lowest} to {scale.highest}"
    if not scale.is_graded:
        return f"A rating of '{scale.highest}' counted as positive, and '{scale.lowest}' as negative."
    return f"{span}." if scale.threshold is None else f"{span}, and from {scale.threshold_name} up counted as positive."
