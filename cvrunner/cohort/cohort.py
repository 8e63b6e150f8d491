"""The cohort as the later stages see it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import counted, nearest, some

MAX_IMAGES = 1_000_000
NO_MAGNIFICATION = "unspecified"


@dataclass(frozen=True)
class Cohort:
    """`images` has one row an image: image (a path under `root`), patient, group, label and magnification.

    A *group* is the unit of independence: the statistics count groups. A *site* is a block of whole groups that a
    split keeps together, and it plays no part in the statistics.
    """

    root: Path
    images: pd.DataFrame
    outcome: Outcome
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    label_words: list[str] = field(default_factory=list)  # as a table or its folders spell them
    site_column: str | None = None  # of `images`

    @property
    def patients(self) -> pd.DataFrame:
        """One row a patient, sorted by id: patient, group, label, and site if there are sites."""
        patients = patients_of(self.images)
        if not self.site_column:
            return patients
        sites = self.images.groupby("patient")[self.site_column].first()[patients["patient"]].reset_index(drop=True)
        # A group that spans two sites makes them one.
        return patients.assign(site=_joined(sites, sites, sites.groupby(patients["group"]).transform("first")))

    @property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.images["image"]]

    def having(self, **columns: object) -> Self:
        return replace(self, images=self.images.assign(**columns))

    def describe(self) -> list[str]:
        images, patients = self.images, self.images.drop_duplicates("patient")
        kind = "synthetic images" if self.synthetic else "images"
        classes, positive, sites = "", "", ""
        if "label" in images:
            counts = (f"{(patients['label'] == n).sum():,} {name}" for n, name in enumerate(self.outcome.classes))
            classes, positive = f" ({', '.join(counts)})", f"; positive class: {self.outcome.positive}"
        if self.site_column:
            sites = f", split by {counted(images[self.site_column].nunique(), 'value')} of `{self.site_column}`"
        return [
            f"Cohort: {len(images):,} {kind}, {len(patients):,} patients{classes} in "
            f"{patients['group'].nunique():,} groups{sites}{positive}; "
            f"magnifications: {some(naturally_sorted(images['magnification']))}",
            *(f"Note: {note}" for note in self.notes),
        ]

    def grouped_by(self, column: str) -> Self:
        """`patient` makes each patient a group. Any other column but `group` gives the sites."""
        columns = [name for name in self.images if name not in ("image", "label", "magnification")]
        if column not in columns:
            raise InputError(f"--group-by: there is no column '{column}'. {nearest(column, columns)}")
        if column in ("patient", "group"):
            return self.having(group=self.images[column])
        return replace(self, site_column=column)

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
