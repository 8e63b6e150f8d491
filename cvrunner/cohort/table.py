"""The cohort as the later stages see it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cvrunner.errors import InputError, nearest
from cvrunner.fingerprint import fingerprint

MAX_IMAGES = 1_000_000


@dataclass(frozen=True)
class Cohort:
    """`images` has one row an image: image (a path under `root`), patient, group, label and magnification."""

    root: Path
    images: pd.DataFrame
    classes: tuple[str, str]  # the names of labels 0 and 1
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def patients(self) -> pd.DataFrame:
        return patients_of(self.images)

    def with_positive(self, name: str | None) -> Self:
        if name is None or name == self.classes[1]:
            return self
        if name != self.classes[0]:
            raise InputError(f"--positive: there is no label '{name}'. {nearest(name, self.classes)}")
        flipped = self.images.assign(label=1 - self.images["label"])
        return replace(self, images=flipped, classes=(self.classes[1], self.classes[0]))

    def grouped_by(self, column: str) -> Self:
        """`patient` makes each patient a group. Any other column joins groups further, and never splits one."""
        columns = [name for name in self.images if name not in ("image", "label", "magnification")]
        if column not in columns:
            raise InputError(f"--group-by: there is no column '{column}'. {nearest(column, columns)}")
        if column in ("patient", "group"):
            return replace(self, images=self.images.assign(group=self.images[column]))
        groups, _ = pd.factorize(self.images["group"])
        values, names = pd.factorize(self.images[column], sort=True)
        size = len(names) + groups.max() + 1
        links = coo_array((np.ones(len(groups)), (values, len(names) + groups)), shape=(size, size))
        component = connected_components(links, directed=False)[1][: len(names)]
        joined = pd.Series(names).groupby(component).transform("+".join).to_numpy()
        return replace(self, images=self.images.assign(group=joined[values]))


def patients_of(images: pd.DataFrame) -> pd.DataFrame:
    """One row a patient, sorted by id: patient, group, label."""
    return images[["patient", "group", "label"]].drop_duplicates().sort_values("patient", ignore_index=True)


def data_fingerprint(images: pd.DataFrame) -> str:
    return fingerprint(images[["pixel_hash", "patient", "group", "label", "magnification"]].to_numpy().tolist())


def ordered_magnifications(names: Iterable[str]) -> list[str]:
    """The distinct names, with 40X before 100X."""
    return sorted(set(names), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
