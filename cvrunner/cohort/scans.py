"""The rows of a study of volumes. Each is one scan, with a file for each sequence, and any masks or point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.cohort.covariates import as_categories, number_table
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.sheets import column_name
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, naturally_sorted, quoted, truncated_lines
from cvrunner.core.units import unit_columns, unit_names

if TYPE_CHECKING:
    from cvrunner.cohort.cohort import Cohort

# These begin the names of a cohort's columns, as in `file:T1`, `mask:T1` and `point:x`.
FILE, MASK, POINT = "file:", "mask:", "point:"
POINT_KEYS = [POINT + axis for axis in "xyz"]
ONLY = ""  # the sequence of a scan that has no others


@dataclass(frozen=True)
class ScanOptions:
    """The config keys of the same names explain the columns."""

    sequences: Sequence[str] = ()  # that are wanted; none stands for all
    sequence_column: str | None = None
    mask_column: str | None = None
    point_columns: Sequence[str] = ()

    @property
    def columns(self) -> dict[str, str]:
        """Returns the column of each key. Without a column of sequences, each sequence is a column of files."""
        named = {"sequence": self.sequence_column, "mask": self.mask_column}
        named |= dict(zip(POINT_KEYS, self.point_columns, strict=False))
        if self.sequences and not self.sequence_column:
            first, *others = self.sequences
            named |= {"image": first} | {FILE + name: name for name in others}
        return {key: column_name(column) for key, column in named.items() if column}

    @property
    def file_keys(self) -> list[str]:
        return [key for key in {"image": "", **self.columns} if key in ("image", "mask") or key.startswith(FILE)]


def scan_columns(images: pd.DataFrame) -> list[str]:
    """Returns the columns that say where a cohort's scans lie. Any other cohort has none."""
    return [name for name in images if name.startswith((FILE, MASK, POINT))]


def sequences_of(images: pd.DataFrame) -> list[str]:
    return [name.removeprefix(FILE) for name in images if name.startswith(FILE)]


def as_scans(cohort: "Cohort", options: ScanOptions, exclude: bool) -> "Cohort":
    """Returns a cohort of checked files with one row a scan. To `exclude` is to leave out a scan that lacks a part."""
    images = cohort.images
    if options.point_columns:
        named = images[POINT_KEYS].set_axis(options.point_columns, axis=1)
        images = images.assign(**number_table(named).set_axis(POINT_KEYS, axis=1))
    if not options.sequence_column:
        first = options.sequences[0] if options.sequences else ONLY
        images.insert(1, FILE + first, images["image"])
        return replace(cohort, images=images.rename(columns={"mask": MASK}))
    scans = _side_by_side(images, options.sequences)
    lacking = pd.Series("", scans.index)
    if options.mask_column:
        lacking = lacking.mask((scans.filter(regex=f"^{MASK}") == "").all(axis=1), "its mask")
    for name in reversed(sequences_of(scans)):
        lacking = lacking.mask(scans[FILE + name] == "", f"the sequence {name}")
    if (lacking != "").any() and (not exclude or (lacking != "").all()):
        faults = (f"{who} lacks {what}" for who, what in zip(unit_names(scans), lacking, strict=True) if what)
        advice = "`--missing-files exclude` leaves them out, and an arm's `channels` can name fewer sequences."
        raise InputError(f"{bullets('Some scans are incomplete:', truncated_lines(faults))}\n{advice}")
    reasons = ("the scan lacks " + lacking).mask(lacking == "", "")
    return replace(cohort, images=scans).without(reasons, "scan")


def _side_by_side(images: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """Returns each unit's row, with a file and any mask for each sequence. Letter case does not matter."""
    words, ids = as_categories(images["sequence"]), [*unit_columns(images), "magnification"]
    spelt = images["sequence"].groupby(words).first()
    if unknown := [name for name in wanted if normalise_label(name) not in spelt]:
        raise InputError(f"`channels` names {quoted(unknown)}, but the table's sequences are {quoted(spelt)}.")
    names = {normalise_label(name): name for name in wanted or naturally_sorted(spelt)}
    rows = images.assign(sequence=words.map(names)).dropna(subset="sequence")
    if len(twice := rows[rows.duplicated([*ids, "sequence"])]):
        faults = (
            f"{who} has several files of {name}" for who, name in zip(unit_names(twice), twice["sequence"], strict=True)
        )
        advice = "If those are several examinations, name the column that tells them apart with --unit."
        raise InputError(f"{bullets('A scan has one file of each sequence, but:', truncated_lines(faults))}\n{advice}")
    scans = images.drop(columns=["sequence", "mask"], errors="ignore").drop_duplicates(ids).set_index(ids)
    for prefix, key in ((FILE, "image"), (MASK, "mask")):
        if key in rows:
            wide = rows.pivot(index=ids, columns="sequence", values=key).reindex(
                scans.index, columns=list(names.values())
            )
            scans = scans.join(wide.fillna("").astype("str").add_prefix(prefix))
    scans = scans.reset_index().assign(image=scans[FILE + next(iter(names.values()))].to_numpy())
    return scans[[*images.columns.intersection(scans.columns), *scans.columns.difference(images.columns, sort=False)]]
