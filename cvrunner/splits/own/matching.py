"""Finds the patient behind each id of a split file, and refuses a split that cuts a patient, a group or a site."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.image_paths import EXTENSION
from cvrunner.cohort.sheets import whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.sources.scan import split_name
from cvrunner.splits.members import ROLES, TEST, TRAIN, VALIDATION, block_column
from cvrunner.splits.own.layouts import SPLIT_COLUMNS

NNUNET_CHANNEL = re.compile(r"_\d{4}$")
MAX_SHOWN = 20


@dataclass(frozen=True)
class IdColumns:
    """The names by which a split file may refer to a cohort's patients."""

    images: pd.DataFrame
    patient_column: str = "patient"
    image_column: str = "image"
    unit_columns: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return ["patient", self.patient_column, self.image_column, "image", *self.unit_columns]

    def patients(self, ids: pd.Series, column: str) -> pd.Series:
        """Returns the patient of each id, or NaN for an id that names nobody or several."""
        by_id = self._lookup(self.images["patient"])
        if column in ("patient", self.patient_column):
            return ids.map(by_id)
        # pandas writes a column of numbers with gaps as 1.0, 2.0.
        by_id, of_parts = ids.map(by_id).fillna(whole_numbers(ids).map(by_id)), _file_names(whole_numbers(ids))
        ways = [of_parts.map(lookup) for lookup in self._file_lookups]
        ways += [ids.map(self._lookup(self.images["unit"]))] if "unit" in self.images else []
        ways = ways if column in (self.image_column, "image") else [by_id, *ways]
        best, *others = sorted(ways, key=lambda found: -found.count())
        if not column and any(other.count() == best.count() > 0 and not other.equals(best) for other in others):
            raise InputError("The split's ids fit both the patients and the images. Name their column in a header.")
        return best

    @cached_property
    def _file_lookups(self) -> list[pd.Series]:
        """Returns lookups of the patient by an image's path, name, name without nnU-Net's channel, and folder."""
        paths = _file_names(self.images["image"])
        names = paths.str.replace(r"^.*/", "", regex=True)
        folders = _file_names(self.images["image"].map(lambda path: PurePosixPath(path).parent.name))
        return [self._lookup(each) for each in (paths, names, names.map(lambda n: NNUNET_CHANNEL.sub("", n)), folders)]

    def _lookup(self, names: pd.Series) -> pd.Series:
        pairs = pd.DataFrame({"name": names, "patient": self.images["patient"]}).drop_duplicates()
        return pairs.drop_duplicates("name", keep=False).set_index("name")["patient"]


def _file_names(paths: pd.Series) -> pd.Series:
    """Returns the paths in lower case, and without extensions such as `.svs.png`."""
    paths = paths.map(lambda name: split_name(name)[0]).astype("str")  # a slice goes by its file
    paths = paths.str.replace("\\", "/").str.lower().str.normalize("NFC").str.removeprefix("./")
    return paths.map({path: EXTENSION.sub("", EXTENSION.sub("", path)) for path in paths.unique()}).astype("str")


def match_patients(entries: pd.DataFrame, names: IdColumns, name: str) -> tuple[pd.DataFrame, list[str]]:
    """Returns the entries with their `patient`, and a note on the ids that have none."""
    found = [names.patients(rows["id"], str(column)) for column, rows in entries.groupby("column")]
    entries = entries.assign(patient=pd.concat(found))
    if not len(unmatched := entries.loc[entries["patient"].isna(), "id"].unique()):
        return entries, []
    return entries, [
        f"{name} names {counted(len(unmatched), 'id')} that the cohort lacks: {truncated_list(unmatched, 5)}."
    ]


def role_grid(entries: pd.DataFrame, units: pd.DataFrame, name: str) -> pd.DataFrame:
    """Returns the roles, with one row a split and one column a unit, which is named after its patient."""
    splits = pd.MultiIndex.from_frame(entries[SPLIT_COLUMNS].drop_duplicates()).sort_values()
    unmatched, block = entries.loc[entries["patient"].isna(), "id"].unique(), block_column(units)
    blocks = units.groupby("patient")[block].first()
    known = (
        entries.dropna(subset="patient").drop_duplicates([*SPLIT_COLUMNS, "patient", "role"]).join(blocks, on="patient")
    )
    once = bool(entries["listed_once"].all())
    within = ["repeat"] if once else SPLIT_COLUMNS
    known["side"] = known["fold"].where(known["role"] != TRAIN, -1) if once else known["role"]

    listed = known.drop_duplicates([*within, "patient"])["patient"].value_counts().reindex(blocks.index)
    problems = list(_leaks(known, within, block, once))
    if len(absent := listed.index[listed != entries.groupby(within).ngroups]):
        problems.append(f"these patients of the cohort are missing, everywhere or in places: {truncated_list(absent)}")
    if problems:
        if len(unmatched):
            problems.append(f"these {len(unmatched):,} ids are not in the cohort: {truncated_list(unmatched, 5)}")
        problems += filter(None, [similar_ids_warning([*absent, *unmatched])])
        raise InputError(bullets(f"The splits in {name} cannot be used:", problems))
    grid = known.pivot(index=SPLIT_COLUMNS, columns="patient", values="role").reindex(splits).fillna(TRAIN)
    return grid[units["patient"]].astype(np.int64)


def _leaks(known: pd.DataFrame, within: list[str], block: str, once: bool) -> Iterator[str]:
    """Describes each patient, group or site that is on two sides of one split."""
    divided = known[known.groupby([*within, "patient"])["side"].transform("nunique") > 1]
    if once:
        for patient, rows in list(divided.groupby("patient"))[:MAX_SHOWN]:
            yield f"patient {patient} is cut: it has more than one fold ({truncated_list(rows['where'], 6)})"
    elif len(divided):
        roles = divided.groupby([*within, "patient"])["role"].agg(frozenset).reset_index()
        for one, other in ((TRAIN, TEST), (TRAIN, VALIDATION), (VALIDATION, TEST)):
            if len(who := roles.loc[roles["role"].map({one, other}.issubset), "patient"].unique()):
                are = "patient is" if len(who) == 1 else "patients are"
                yield f"{len(who):,} {are} in both {ROLES[one]} and {ROLES[other]}: {truncated_list(who, MAX_SHOWN)}"
    whole = known[~known["patient"].isin(divided["patient"])]
    cut = whole[whole.groupby([*within, block])["side"].transform("nunique") > 1]
    for name, rows in list(cut.groupby(block))[:MAX_SHOWN]:
        shown = truncated_list(rows.drop_duplicates([*within, "side"])["where"], 6)
        yield f"{block} {name} is cut: it has more than one {'fold' if once else 'role'} ({shown})"
