"""The cohort as the later stages see it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cvrunner.cohort.labels import read_labels
from cvrunner.errors import InputError, nearest, some
from cvrunner.fingerprint import fingerprint

MAX_IMAGES = 1_000_000
NO_MAGNIFICATION = "unspecified"


@dataclass(frozen=True)
class Cohort:
    """`images` has one row an image: image (a path under `root`), patient, group, label and magnification."""

    root: Path
    images: pd.DataFrame
    classes: tuple[str, str]  # the names of labels 0 and 1
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    label_words: list[str] = field(default_factory=list)  # as a table or its folders spell them

    @property
    def patients(self) -> pd.DataFrame:
        return patients_of(self.images)

    @property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.images["image"]]

    def having(self, **columns: object) -> Self:
        return replace(self, images=self.images.assign(**columns))

    def describe(self) -> list[str]:
        images, patients = self.images, self.images.drop_duplicates("patient")
        classes, positive = "", ""
        if "label" in images:
            counts = (f"{(patients['label'] == n).sum():,} {name}" for n, name in enumerate(self.classes))
            classes, positive = f" ({', '.join(counts)})", f"; positive class: {self.classes[1]}"
        return [
            f"Cohort: {len(images):,} {'synthetic ' * self.synthetic}images, {len(patients):,} patients{classes} in "
            f"{patients['group'].nunique():,} groups{positive}; "
            f"magnifications: {some(naturally_sorted(images['magnification']))}",
            *(f"Note: {note}" for note in self.notes),
        ]

    def with_positive(self, names: Sequence[str]) -> Self:
        """For a cohort whose own files say which class is positive."""
        labels, classes = read_labels(self.images["label"].map(dict(enumerate(self.classes))), names)
        return replace(self.having(label=labels), classes=classes)

    def grouped_by(self, column: str) -> Self:
        """`patient` makes each patient a group. Any other column joins groups further, and never splits one."""
        columns = [name for name in self.images if name not in ("image", "label", "magnification")]
        if column not in columns:
            raise InputError(f"--group-by: there is no column '{column}'. {nearest(column, columns)}")
        if column in ("patient", "group"):
            return self.having(group=self.images[column])
        values = self.images[column]
        return self.having(group=_joined(values, values, values.groupby(self.images["group"]).transform("first")))

    def joining(self, patients: pd.Series, others: pd.Series) -> Self:
        """Joins the group of each patient with that of the other in the same place."""
        group = self.patients.set_index("patient")["group"]
        return self.having(group=_joined(self.images["group"], group[patients], group[others]))


def _joined(values: pd.Series, ones: pd.Series, others: pd.Series) -> np.ndarray:
    """Each value as `a+b+c`: all the values that the pairs link it with."""
    codes, names = pd.factorize(values, sort=True)
    links = coo_array((np.ones(len(ones)), (names.get_indexer(ones), names.get_indexer(others))), (len(names),) * 2)
    component = connected_components(links, directed=False)[1]
    return pd.Series(names).groupby(component).transform("+".join).to_numpy()[codes]


def patients_of(images: pd.DataFrame) -> pd.DataFrame:
    """One row a patient, sorted by id: patient, group, label."""
    return images[["patient", "group", "label"]].drop_duplicates().sort_values("patient", ignore_index=True)


def data_fingerprint(images: pd.DataFrame) -> str:
    return fingerprint(images[["pixel_hash", "patient", "group", "label", "magnification"]].to_numpy().tolist())


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """The distinct names, with 40X before 100X."""
    return sorted(set(names), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
