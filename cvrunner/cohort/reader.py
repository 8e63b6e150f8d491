"""Reads what `--data` names: lists its images, joins the patients' table, checks the result and expands volumes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.checking import build_cohort
from cvrunner.cohort.cohort import MAX_IMAGES, Cohort
from cvrunner.cohort.folders import (
    LABELLED_LAYOUTS,
    Layout,
    is_breakhis,
    left_out_notes,
    list_breakhis,
    list_files,
    table_of_layout,
    table_of_paths,
)
from cvrunner.cohort.headers import read_columns
from cvrunner.cohort.image_paths import FileFinder
from cvrunner.cohort.listing import Listing, join_patient_table, read_patient_table
from cvrunner.cohort.options import IMAGE_ROLES, ReadOptions
from cvrunner.cohort.scans import as_scans
from cvrunner.cohort.selection import selected
from cvrunner.cohort.sheets import TableSource, sheet_name
from cvrunner.cohort.site_columns import possible_sites
from cvrunner.cohort.synthetic import MARKER
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, did_you_mean, truncated_list
from cvrunner.core.units import unit_columns
from cvrunner.sources import SOURCES
from cvrunner.sources.decoding import map_files, scans_among
from cvrunner.sources.scan import FRAME, Slices

DEFAULT_OPTIONS = ReadOptions()
UNLABELLED_LAYOUTS: list[Layout] = [("patient",), ("patient", "magnification")]


def read_cohort(
    data: TableSource, options: ReadOptions = DEFAULT_OPTIONS, layouts: Sequence[Layout] = tuple(LABELLED_LAYOUTS)
) -> Cohort:
    if {*options.labelling.roles, "label"} & set(options.unit_keys):
        raise InputError("--unit cannot be the label: a model would be told which images belong together by it.")
    for role in options.required_roles:
        if (name := options.wanted[role]) in options.covariates:
            raise InputError(f"`{name}` is the {role} column, so it can be neither an arm's column nor a subgroup.")
    if isinstance(data, Path):
        buckets.fetch(data)
    if isinstance(data, pd.DataFrame) or data.is_file():
        listing = _list_table(data, options)
    elif data.is_dir():
        listing = _with_named_columns(_list_folder(data, options, layouts), options)
    else:
        raise InputError(f"--data: there is no folder or table {data}.")
    if listing.is_table_alone:
        options = replace(options, has_image_files=False)
    elif not options.has_image_files:
        listing = replace(listing, noun="scan" if options.scans else "bag")
    if options.patient_pattern:
        listing = listing.with_ids_from_paths(options.patient_pattern)
    if options.patients:
        listing = join_patient_table(
            listing, read_patient_table(options, {*listing.table, *listing.covariates}), options
        )
    _require_named_columns(listing, options)
    listing = selected(listing, options) if options.where else listing
    cohort = build_cohort(listing, options)
    if options.site_key in ("image", "label", "magnification", *options.labelling.roles):
        raise InputError(f"The sites must be a column of their own, not the {options.site_key}.")
    sites = possible_sites(cohort, data, listing.table, options)
    cohort = replace(cohort, possible_sites=sites, matched_columns=options.matches(list(dict.fromkeys(listing.header))))
    if options.scans:
        return as_scans(cohort, options.scans, options.missing_files == "exclude")
    return with_slices(cohort, options.orientation) if options.has_image_files else cohort


def _list_table(source: TableSource, options: ReadOptions) -> Listing:
    wanted, from_paths = options.wanted, options.roles_in_paths
    required = [key for key in options.needed if key not in from_paths]
    required += ["image"] if from_paths and "image" not in required else []
    if options.patients:  # which may give all that describes a patient
        required = [key for key in required if key in (*IMAGE_ROLES, *options.unit_keys)]

    def others(header: Sequence[str]) -> list[str]:
        return list(
            dict.fromkeys([*options.covariates_among(header), *(name for name in options.where if name in header)])
        )

    def optional(header: list[str]) -> list[str]:
        return [*(name for name in wanted.values() if name in header), *others(header)]

    sheet = read_columns(source, {key: wanted[key] for key in required}, optional, options.file_options)
    table = pd.DataFrame({key: sheet.cells[name] for key, name in wanted.items() if name in sheet.cells})
    root, covariates = options.root_of(source), sheet.cells[others(sheet.header)]
    listing = Listing(table, root, sheet_name(source), sheet.notes, synthetic=buckets.exists(root / MARKER))
    listing = replace(listing, covariates=covariates, header=sheet.header, spelt_header=sheet.spelt_header)
    return _as_table_alone(listing) if "image" in options.may_lack and not _has_files(listing) else listing


def _has_files(listing: Listing) -> bool:
    """A radiomics table often names the files that it came from, which need not be at hand."""
    finder = FileFinder(listing.root)
    return "image" in listing.table and any(finder.find(cell) for cell in listing.table["image"] if cell)


def _as_table_alone(listing: Listing) -> Listing:
    """Returns the listing with each row named after its patient, in place of an image."""
    if "patient" not in listing.table:
        return listing
    patients = listing.table["patient"]
    names = patients + " #" + (1 + patients.groupby(patients).cumcount()).astype("str")
    return replace(listing, table=listing.table.assign(image=names), noun="row", is_table_alone=True)


def _list_folder(root: Path, options: ReadOptions, layouts: Sequence[Layout]) -> Listing:
    images, others = list_files(root)
    if not images:
        if not (options.has_image_files or options.scans):
            raise InputError(f"--data {root} is a folder. With --features, give a table that has a row for each slide.")
        seen = f" It holds {counted(len(others), 'other file')}: {truncated_list(others, 3)}." if others else ""
        raise InputError(f"No images under {root}: cvrunner reads {', '.join(each.name for each in SOURCES)}.{seen}")
    if 2 * sum(map(is_breakhis, images)) >= len(images):
        return list_breakhis(root, images)
    if options.patient_pattern:
        unlabelled = options.patients or "label" in options.roles_in_paths
        table = table_of_paths(root, images, not unlabelled, "label" in options.may_lack)
    elif options.patients:
        known = read_patient_table(options, [*options.needed, *options.covariates]).cells["patient"]
        table = table_of_layout(root, images, [*UNLABELLED_LAYOUTS, *layouts], known)
    else:
        table = table_of_layout(root, images, layouts)
    return Listing(table, root, str(root), left_out_notes(root, others))


def _with_named_columns(listing: Listing, options: ReadOptions) -> Listing:
    """Lets what a folder's names say, such as BreakHis's subtype, serve as the label or as a covariate."""
    named = {role: options.wanted[role] for role in options.labelling.roles}
    covariates = listing.table[options.covariates_among(list(listing.table))]
    listing = replace(listing, covariates=covariates, header=list(listing.table))
    table = listing.table.assign(**{key: listing.table[name] for key, name in named.items() if name in listing.table})
    # A folder's name is a class, and no other kind of label.
    is_class = options.labelling.unlabelled_target.predicts_classes or not options.patients
    return replace(listing, table=table if is_class else table.drop(columns="label", errors="ignore"))


def _require_named_columns(listing: Listing, options: ReadOptions) -> None:
    """Refuses a flag that names a missing column. A table's header has shown this already, but a folder has none."""
    sites = "--leave-one-out" if options.leave_one_out else "--group-by"
    for flag, key in ((sites, options.site_key), *(("--unit", key) for key in options.unit_keys)):
        if key and key not in listing.table:
            raise InputError(f"{flag}: there is no column '{key}'. {did_you_mean(key, listing.table.columns)}")
    columns = set(listing.header)
    roles = [
        role for role in options.labelling.roles if role in options.needed and role not in (*listing.table, "label")
    ]
    for name in (
        *(options.wanted[role] for role in roles),
        *(each for each in options.covariates if each not in columns and each not in options.may_lack),
    ):
        advice = "" if options.patients else " A second table, with one row a patient, is given as --patients."
        raise InputError(f"There is no column '{name}'. {did_you_mean(name, columns)}{advice}")
    for pattern in (pattern for pattern, found in options.matches(listing.header).items() if not found):
        raise InputError(f"No column fits '{pattern}'. The columns are {truncated_list(listing.header, 20)}.")


def with_slices(cohort: Cohort, orientation: str | None) -> Cohort:
    """Returns the cohort with one row for each slice of a volume or multi-frame file.

    A slice keeps its file's unit, so `--unit image` scores the file. A row that names a slice stays as it is.
    """
    paths = cohort.paths
    if not (scans := scans_among(paths)):
        return cohort

    def slices_of(file: Path) -> tuple[Path, Slices | None]:
        with scans[file].reading_errors(file):
            return file, scans[file].slices(file, orientation)

    whole = [path for path in dict.fromkeys(paths) if path in scans]
    slices = {file: found for file, found in map_files(slices_of, whole) if found}
    if not slices:
        return cohort
    if (count := sum(slices[path].count if path in slices else 1 for path in paths)) > MAX_IMAGES:
        raise InputError(f"With their slices these files are {count:,} images, and the limit is {MAX_IMAGES:,}.")
    names = [
        [f"{name}{slice_id}" for slice_id in slices[path]] if path in slices else [name]
        for name, path in zip(cohort.images["image"], paths, strict=True)
    ]
    images = cohort.images.assign(image=names).explode("image", ignore_index=True).astype({"image": "str"})
    _require_unique_slices(images)
    return replace(cohort, images=images, notes=[*cohort.notes, _slices_note(list(slices.values()))])


def _require_unique_slices(images: pd.DataFrame) -> None:
    """Refuses a slice that is listed twice. One image may still show several units of its patient."""
    of_two_patients = images.groupby("image")["patient"].transform("nunique") > 1
    repeated = images["image"][of_two_patients | images.duplicated(["image", *unit_columns(images)])]
    if len(repeated):
        raise InputError(
            f"These slices are listed both alone and with their whole file: {truncated_list(repeated.unique())}."
        )


def _slices_note(files: list[Slices]) -> str:
    planes: Counter[str] = Counter()
    for slices in files:
        planes[slices.plane] += slices.count
    parts = (counted(count, "stored frame" if plane == FRAME else f"{plane} slice") for plane, count in planes.items())
    return f"Read {counted(len(files), 'file')} as {' and '.join(parts)}; each is an image."
