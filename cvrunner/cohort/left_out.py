"""The account of what a cohort leaves out."""

from dataclasses import dataclass

import pandas as pd

from cvrunner.core.phrases import counted, truncated_list


@dataclass(frozen=True)
class LeftOut:
    """The numbers of images and patients that were excluded for one reason."""

    reason: str
    images: int
    patients: int  # who have no image left, each under its first row's reason


def account_for(patients: pd.Series, reasons: pd.Series, noun: str = "image") -> tuple[list[LeftOut], list[str]]:
    """Returns the exclusions by reason, and a sentence on each. A row that stays has an empty reason."""
    gone = reasons != ""
    lost = ~patients.isin(patients[~gone]) & ~patients.duplicated() & (patients != "")
    counts, notes = [], []
    for reason, excluded in patients[gone].groupby(reasons[gone]):
        without_images = excluded[lost[excluded.index]]
        counts.append(LeftOut(str(reason), len(excluded), len(without_images)))
        who = (
            f" That is all of {counted(len(without_images), 'patient')}: {truncated_list(without_images)}."
            if len(without_images)
            else ""
        )
        notes.append(f"Left out {counted(len(excluded), noun)}, because {reason}.{who}")
    return counts, notes
