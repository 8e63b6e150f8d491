"""The options that say how a cohort is read."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cvrunner.cohort.covariates import matching
from cvrunner.cohort.headers import FOLD_COLUMN, header_words
from cvrunner.cohort.labelling import Labelling, LabelParser
from cvrunner.cohort.periods import DATE_KEY, DateCut
from cvrunner.cohort.scans import ScanOptions
from cvrunner.cohort.sheets import FileOptions, TableSource

COLUMN_ROLES = ("image", "patient", "label", "magnification", "group")
IMAGE_ROLES = ("image", "patient", "magnification")
# A cohort's table of images has columns of these names, so a user's goes under another.
RESERVED = ("unit", "pixel_hash", "bit_depth", DATE_KEY)


@dataclass(frozen=True)
class PatientTable:
    path: Path
    id_column: str | None = None  # where it differs from the cohort's
    file_options: FileOptions = field(default_factory=FileOptions)


@dataclass(frozen=True)
class ReadOptions:
    """Says how a cohort is read. The config keys of the same names explain the fields.

    A *role* is one of COLUMN_ROLES, or of the labelling's. A *key* is a role, or the name of any other column.
    """

    columns: dict[str, str] = field(default_factory=dict)  # the column of each role that has another name
    image_root: Path | None = None
    group_by: str = "group"
    unit: Sequence[str] = ()
    patient_pattern: str | None = None
    patients: PatientTable | None = None
    labelling: Labelling = field(default_factory=LabelParser)
    file_options: FileOptions = field(default_factory=FileOptions)
    leave_one_out: str | None = None
    covariates: Sequence[str] = ()  # the other columns that arms, subgroups and Table 1 name
    patterns: Sequence[str] = ()  # such as `original_*`, of more of those
    labels_of_others: Collection[str] = ()  # the columns of a benchmark's targets, which no pattern finds
    where: dict[str, list[str]] = field(default_factory=dict)
    orientation: str | None = None
    has_image_files: bool = True  # False where `image` holds only the ids of feature bags
    missing_files: str = "error"
    feature_folders: Sequence[Path] = ()  # in each of which a row needs a bag
    may_lack: Sequence[str] = ()  # roles that need no column, even if `columns` names one; or `where`
    scans: ScanOptions | None = None  # where the rows are read as volumes
    date_cut: DateCut | None = None  # of a temporal validation

    def of_scans(self, scans: ScanOptions | None) -> "ReadOptions":
        """Returns the options for reading each row as a scan, if it is to be one."""
        return replace(self, scans=scans, columns=self.columns | scans.columns) if scans else self

    def root_of(self, table: TableSource) -> Path:
        """Returns the folder from which a table's relative paths start."""
        return self.image_root or (table.parent if isinstance(table, Path) else Path())

    def key_of(self, name: str) -> str:
        roles = {column: role for role, column in self.columns.items()}
        is_taken = name in RESERVED or (name in self.labelling.roles and name not in COLUMN_ROLES)
        return roles.get(name, f"{name} column" if is_taken else name)

    @property
    def required_roles(self) -> tuple[str, ...]:
        return "image", "patient", *self.labelling.roles

    @property
    def site_key(self) -> str | None:
        if self.leave_one_out:
            return self.key_of(self.leave_one_out)
        key = self.key_of(self.group_by)
        return None if key in ("patient", "group") or self.group_by == "group" else key

    def covariates_among(self, names: Sequence[str]) -> list[str]:
        """Returns those of a table's columns that are named as covariates, or that a pattern finds."""
        wanted = {*self.covariates, *(name for found in self.matches(names).values() for name in found)}
        return [name for name in dict.fromkeys(names) if name in wanted]

    def matches(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Returns the columns of each pattern. It finds none that has a role, and no column of folds."""
        taken = {"", *self.wanted.values(), *self.labels_of_others, "patient", "unit"}
        free = [name for name in names if name not in taken and not FOLD_COLUMN.fullmatch(header_words(name))]
        return {pattern: matching(pattern, free) for pattern in self.patterns}

    @property
    def ignores_groups(self) -> bool:
        return self.key_of(self.group_by) == "patient"

    @property
    def unit_keys(self) -> list[str]:
        return [key for key in dict.fromkeys(map(self.key_of, self.unit)) if key != "patient"]

    @property
    def roles_in_paths(self) -> list[str]:
        return ["patient", *re.compile(self.patient_pattern).groupindex] if self.patient_pattern else []

    @property
    def wanted(self) -> dict[str, str]:
        """Returns the column of each key.

        A column that a flag gives to one role does not also serve the role of its name.
        """
        roles = [role for role in COLUMN_ROLES if role != "label" or role in self.required_roles]
        wanted = {role: role for role in roles if role not in self.columns.values()} | self.columns
        wanted |= {role: role for role in self.required_roles if role not in wanted}
        if self.ignores_groups:
            wanted.pop("group", None)
        named = [*self.unit, self.leave_one_out or self.group_by] if self.site_key else self.unit
        dates = {DATE_KEY: self.date_cut.column} if self.date_cut else {}
        return {self.key_of(name): name for name in named} | wanted | dates

    @property
    def needed(self) -> list[str]:
        """Returns the keys that some table must give."""
        named = [*self.columns, *self.unit_keys, *filter(None, [self.site_key]), DATE_KEY]
        needed = {*self.required_roles, *named}.difference(self.may_lack).intersection(self.wanted)
        return sorted(needed, key=lambda key: ((*COLUMN_ROLES, key).index(key), key))
