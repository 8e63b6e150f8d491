"""Reads what `--data` names: lists its images, joins the patients' table, checks the result and expands volumes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.breakhis import is_breakhis, list_breakhis
from cvrunner.cohort.checking import cohort_of
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.folders import LABELLED, Layout, list_files, table_of_layout, table_of_paths
from cvrunner.cohort.headers import read_columns
from cvrunner.cohort.listing import Listing
from cvrunner.cohort.patient_table import joined, read_patient_table
from cvrunner.cohort.reading import OF_AN_IMAGE, Reading
from cvrunner.cohort.sheets import Sheet, sheet_name
from cvrunner.cohort.slices import with_slices
from cvrunner.cohort.synthetic import MARKER
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, nearest, truncated_list
from cvrunner.sources import SOURCES

AS_IT_IS = Reading()
UNLABELLED: list[Layout] = [("patient",), ("patient", "magnification")]


def read_cohort(data: Sheet, reading: Reading = AS_IT_IS, layouts: Sequence[Layout] = tuple(LABELLED)) -> Cohort:
    if "label" in reading.unit_keys:
        raise InputError("--unit cannot be the label: a model would be told which images belong together by it.")
    for role in ("image", "patient", "label"):
        if (name := reading.wanted[role]) in reading.covariates:
            raise InputError(f"`{name}` is the {role} column, so it can be neither an arm's column nor a subgroup.")
    if isinstance(data, pd.DataFrame) or data.is_file():
        listing = _list_table(data, reading)
    elif data.is_dir():
        listing = _with_named_columns(_list_folder(data, reading, layouts), reading)
    else:
        raise InputError(f"--data: there is no folder or table {data}.")
    if reading.patient_pattern:
        listing = listing.with_ids_from_paths(reading.patient_pattern)
    if reading.patients:
        listing = joined(listing, read_patient_table(reading, listing.table.columns), reading)
    _require_named_columns(listing, reading)
    cohort = cohort_of(listing, reading)
    cohort = (
        with_slices(cohort, reading.orientation) if reading.has_image_files else replace(cohort, has_image_files=False)
    )
    return cohort.grouped_by(reading.site_key) if reading.site_key else cohort


def _list_table(source: Sheet, reading: Reading) -> Listing:
    wanted, from_paths = reading.wanted, reading.roles_in_paths
    required = [key for key in reading.needed if key not in from_paths]
    if reading.patients:  # which may give all that describes a patient
        required = [key for key in required if key in (*OF_AN_IMAGE, *reading.unit_keys)]
    sheet = read_columns(source, {key: wanted[key] for key in required}, list(wanted.values()), reading.opening)
    table = pd.DataFrame({key: sheet.cells[name] for key, name in wanted.items() if name in sheet.cells})
    root = reading.image_root or (source.parent if isinstance(source, Path) else Path())
    return Listing(table, root, sheet_name(source), sheet.notes, synthetic=(root / MARKER).exists())


def _list_folder(root: Path, reading: Reading, layouts: Sequence[Layout]) -> Listing:
    images, others = list_files(root)
    if not images:
        if not reading.has_image_files:
            raise InputError(f"--data {root} is a folder. With --features, give a table that has a row for each slide.")
        seen = f" It holds {counted(len(others), 'other file')}: {truncated_list(others, 3)}." if others else ""
        raise InputError(f"No images under {root}: cvrunner reads {', '.join(each.name for each in SOURCES)}.{seen}")
    if 2 * sum(map(is_breakhis, images)) >= len(images):
        return list_breakhis(root, images)
    if reading.patient_pattern:
        unlabelled = reading.patients or "label" in reading.roles_in_paths
        table = table_of_paths(root, images, not unlabelled, "label" in reading.may_lack)
    elif reading.patients:
        known = read_patient_table(reading, reading.needed).cells["patient"]
        table = table_of_layout(root, images, [*UNLABELLED, *layouts], known)
    else:
        table = table_of_layout(root, images, layouts)
    notes = [f"Left out {counted(len(others), 'file')} of other types: {truncated_list(others, 5)}."] if others else []
    return Listing(table, root, str(root), notes)


def _with_named_columns(listing: Listing, reading: Reading) -> Listing:
    """Lets what a folder's names say, such as BreakHis's subtype, serve as the label or as a covariate."""
    named = {"label": reading.wanted["label"]} | reading.covariate_keys
    table = listing.table
    return replace(listing, table=table.assign(**{key: table[name] for key, name in named.items() if name in table}))


def _require_named_columns(listing: Listing, reading: Reading) -> None:
    """Refuses a flag that names a missing column. A table's header has shown this already, but a folder has none."""
    sites = "--leave-one-out" if reading.leave_one_out else "--group-by"
    for flag, key in ((sites, reading.site_key), *(("--unit", key) for key in reading.unit_keys)):
        if key and key not in listing.table:
            raise InputError(f"{flag}: there is no column '{key}'. {nearest(key, listing.table.columns)}")
    for key, name in reading.covariate_keys.items():
        if key not in listing.table:
            raise InputError(f"There is no column '{name}'. Give it in a table of patients, with --patients.")
