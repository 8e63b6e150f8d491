"""The account of what a cohort leaves out."""

from dataclasses import dataclass

import pandas as pd

from cvrunner.core.phrases import counted, truncated_list


@dataclass(frozen=True)
class LeftOut:
    reason: str
    images: int
    patients: int  # who have no image left, each under its first row's reason


def account_for(patients: pd.Series, reasons: pd.Series, noun: str = "image") -> tuple[list[LeftOut], list[str]]:
    """The counts by reason, and a sentence on each. A row that stays has an empty reason."""
    gone = reasons != ""
    lost = ~patients.isin(patients[~gone]) & ~patients.duplicated() & (patients != "")
    counts, notes = [], []
    for reason, own in patients[gone].groupby(reasons[gone]):
        whole = own[lost[own.index]]
        counts.append(LeftOut(str(reason), len(own), len(whole)))
        who = f" That is all of {counted(len(whole), 'patient')}: {truncated_list(whole)}." if len(whole) else ""
        notes.append(f"Left out {counted(len(own), noun)}, because {reason}.{who}")
    return counts, notes
