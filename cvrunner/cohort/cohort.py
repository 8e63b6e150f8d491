"""The cohort as the later stages see it, and the count of what it excludes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cvrunner.cohort.nouns import Nouns
from cvrunner.cohort.scans import sequences_of
from cvrunner.cohort.sheets import column_name
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted, in_groups, naturally_sorted, truncated_list
from cvrunner.core.units import unit_columns, unit_numbers, units_of
from cvrunner.targets.interface import Target

MAX_IMAGES = 1_000_000
MAX_UNITS = 250_000
NO_MAGNIFICATION = "unspecified"


@dataclass(frozen=True)
class Exclusion:
    """The numbers of images and patients that were excluded for one reason."""

    reason: str
    images: int
    patients: int  # who have no image left, each under its first row's reason


def count_exclusions(patients: pd.Series, reasons: pd.Series, noun: str = "image") -> tuple[list[Exclusion], list[str]]:
    """Returns the exclusions by reason, and a sentence on each. A row that stays has an empty reason."""
    gone = reasons != ""
    lost = ~patients.isin(patients[~gone]) & ~patients.duplicated() & (patients != "")
    counts, notes = [], []
    for reason, excluded in patients[gone].groupby(reasons[gone]):
        without_images = excluded[lost[excluded.index]]
        counts.append(Exclusion(str(reason), len(excluded), len(without_images)))
        notes.append(f"Left out {counted(len(excluded), noun)}, because {reason}.")
        if len(without_images):
            notes[-1] += f" That is all of {counted(len(without_images), 'patient')}: {truncated_list(without_images)}."
    return counts, notes


@dataclass(frozen=True)
class Cohort:
    """The checked images of a study, with their patients and labels.

    `images` has one row an image, with the columns image (a path under `root`), patient, group, label and
    magnification. It has a `unit` too where the label belongs to a part of a patient; see core/units.py.

    A *group* is the unit of independence, so the statistics count groups. A *site* is a block of whole groups that a
    split keeps together, and it plays no part in the statistics.
    """

    root: Path
    images: pd.DataFrame
    target: Target
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    label_words: list[str] = field(default_factory=list)  # as a table or its folders spell them
    site_column: str | None = None  # of `images`
    left_out: list[Exclusion] = field(default_factory=list)
    patient_columns: pd.DataFrame | None = None  # of --patients, arms and subgroups: one row a unit, as text
    has_image_files: bool = True  # False where `image` holds only the ids of feature bags
    # The columns that look like sites but that no flag names, each indexed by patient. Only the audit reads them.
    possible_sites: dict[str, pd.Series] = field(default_factory=dict)
    is_table_alone: bool = False  # True where `image` only numbers each patient's rows of a table
    matched_columns: dict[str, list[str]] = field(default_factory=dict)  # of `patient_columns`, by each pattern
    first_held_out_date: str | None = None  # of a temporal validation, for which `images` has each row's date
    spellings: dict[str, str] = field(default_factory=dict)  # the user's own, of classes, columns and image types

    @property
    def units(self) -> pd.DataFrame:
        """Returns the table of `units_of`, with a `site` column if the cohort has sites."""
        units = units_of(self.images)
        if not self.site_column:
            return units
        sites = units["patient"].map(self.images.groupby("patient")[self.site_column].first())
        # A group that spans two sites makes them one.
        return units.assign(site=_component_names(sites, sites, sites.groupby(units["group"]).transform("first")))

    @property
    def group_of(self) -> pd.Series:
        """Returns each patient's group, indexed by patient."""
        return self.images.groupby("patient")["group"].first()

    @property
    def row_noun(self) -> str:
        if sequences_of(self.images):
            return "scan"
        return "image" if self.has_image_files else "row" if self.is_table_alone else "bag"

    def columns_named(self, names: Iterable[str]) -> list[str]:
        """Returns the `patient_columns` that these names and patterns of the config stand for."""
        found = (self.matched_columns.get(name, [name]) for name in map(column_name, names))
        return list(dict.fromkeys(column for columns in found for column in columns))

    @property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.images["image"]]

    def with_columns(self, **columns: object) -> Self:
        return replace(self, images=self.images.assign(**columns))

    def without(self, reasons: pd.Series, noun: str) -> Self:
        """Returns the cohort without each row whose reason is not empty, and counts those."""
        counts, notes = count_exclusions(self.images["patient"], reasons, noun)
        images, columns, ids = (
            self.images[reasons == ""].reset_index(drop=True),
            self.patient_columns,
            unit_columns(self.images),
        )
        columns = None if columns is None else units_of(images)[ids].merge(columns, "left", on=ids)
        return replace(
            self,
            images=images,
            patient_columns=columns,
            notes=[*self.notes, *notes],
            left_out=[*self.left_out, *counts],
        )

    def describe(self, nouns: Nouns) -> list[str]:
        images, units = self.images, units_of(self.images)
        scored, positive, sites = counted(len(units), nouns.unit), "", ""
        if "label" in images:
            target = self.target
            if target.predicts_classes:
                target = replace(target, classes=tuple(self.spellings.get(name, name) for name in target.classes))
            scored += f" ({target.counts(units['label'])})"
            positive = f"; {target.summary}"
        if nouns.unit != "patient":
            scored += f" of {counted(units['patient'].nunique(), 'patient')}"
        if self.site_column:
            sites = f", split by {counted(images[self.site_column].nunique(), 'value')} of `{self.site_column}`"
        noun = f"synthetic {nouns.row}" if self.synthetic else nouns.row
        kinds = naturally_sorted(images["magnification"])
        word = "magnifications" if all(name[:1].isdigit() and name.endswith("X") for name in kinds) else "image types"
        magnifications = f"; {word}: {truncated_list(self.spellings.get(name, name) for name in kinds)}"
        magnifications = "" if kinds == [NO_MAGNIFICATION] else magnifications
        if sequences := sequences_of(images):
            magnifications = f"; sequences: {truncated_list(sequences)}" if any(sequences) else ""
        rows = "" if nouns.unit == noun and len(units) == len(images) else f"{counted(len(images), noun)}, "
        date = self.first_held_out_date
        return [
            f"Cohort: {rows}{scored}"
            f"{in_groups(units['group'].nunique(), units['patient'].nunique())}{sites}{positive}{magnifications}",
            *([f"Held out: the patients first seen from {date} on"] if date else []),
            *(f"Note: {nouns.reworded(note)}" for note in self.notes),
        ]

    def merge_groups(self, patients: pd.Series, others: pd.Series) -> Self:
        """Returns the cohort with the groups of `patients[i]` and `others[i]` merged, for every i."""
        group = self.group_of
        return self.with_columns(group=_component_names(self.images["group"], group[patients], group[others]))


def _component_names(values: pd.Series, ones: pd.Series, others: pd.Series) -> np.ndarray:
    """Returns each value as `a+b+c`, the name of its connected component in the graph of these pairs."""
    codes, names = pd.factorize(values, sort=True)
    links = coo_array((np.ones(len(ones)), (names.get_indexer(ones), names.get_indexer(others))), (len(names),) * 2)
    component = connected_components(links, directed=False)[1]
    return pd.Series(names).groupby(component).transform("+".join).to_numpy()[codes]


def feature_hash_column(arm: str) -> str:
    """Returns the name of the column that hashes an arm's stored features, as `pixel_hash` does images."""
    return f"bag_hash:{arm}"


def feature_size_column(arm: str) -> str:
    return f"bag_size:{arm}"


def data_fingerprint(images: pd.DataFrame) -> str:
    """Returns a hash of each row's content, ids and label. File names play no part in it."""
    of_features = [name for name in images if name.startswith(feature_hash_column(""))]
    rows, units = (
        images[["pixel_hash", "patient", "group", "label", "magnification", *of_features]],
        unit_numbers(images),
    )
    if units.max() >= images["patient"].nunique():  # a patient has several
        rows = rows.assign(unit=units)
    return fingerprint(rows.to_numpy().tolist())
