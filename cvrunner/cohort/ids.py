"""Warns of ids that may not mean what they seem to. Nothing here changes an id."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from cvrunner.core.phrases import counted, quoted, truncated_list

ROUNDED = r"\d[.,]\d{1,5}[eE]\+\d\d"  # a spreadsheet's display of a long number
FEW_GROUPS, PATIENTS_PER_GROUP = 4, 4


def normalise_id(name: str) -> str:
    """Returns the id without case, spacing, invisible marks, or the zeros that a spreadsheet drops or pandas adds."""
    visible = "".join(each for each in unicodedata.normalize("NFKC", name) if each.isprintable() and each != " ")
    return re.sub(r"^0*(\d+)(?:[.,]0*)?$", r"\1", visible.casefold())


def similar_ids_warning(*columns: Iterable[str], among: Iterable[str] | None = None) -> str:
    """Returns a sentence on the ids of a column that may be two spellings of one id, or "" if there are none.

    If `among` is given, only the spellings of those ids are reported.
    """
    alike, wanted = set(), None if among is None else set(among)
    for column in columns:
        spellings = defaultdict(list)
        for name in sorted(set(column)):
            spellings[normalise_id(name)].append(name)
        several = (
            names for names in spellings.values() if len(names) > 1 and (wanted is None or wanted.intersection(names))
        )
        alike |= {" and ".join(map(repr, names)) for names in several}
    if not alike:
        return ""
    return (
        "These ids differ only in case, spacing or zeros, and were kept apart: "
        f"{truncated_list(sorted(alike), 10, '; ')}. If they mean the same, spell them alike."
    )


def rounded_ids_warning(patients: pd.Series) -> str:
    """Returns a sentence on the ids that a spreadsheet rounded, such as 1.23E+11, or "" if there are none."""
    if not len(rounded := patients[patients.str.fullmatch(ROUNDED)].unique()):
        return ""
    return f"A spreadsheet seems to have rounded these ids, which can merge patients: {truncated_list(rounded)}."


def group_column_warning(rows: pd.DataFrame) -> str:
    """Returns a warning if the `group` column seems to hold a study's arms or classes, and otherwise ""."""
    groups, patients = rows["group"].unique(), rows["patient"].nunique()
    of_one_class = "label" in rows and (rows.groupby("group")["label"].nunique() == 1).all()
    if len(groups) > FEW_GROUPS or patients < (2 if of_one_class else PATIENTS_PER_GROUP) * max(len(groups), 2):
        return ""
    return (
        f"The `group` column holds only {quoted(groups)}, for {counted(patients, 'patient')}. cvrunner takes a group "
        "for patients who must stay together, such as a family, and counts it as one. If these are the study's arms "
        "or classes, ignore the column with --group-by patient, or make it the label with --label-column group."
    )
