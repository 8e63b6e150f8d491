"""Finds the files of a listing's rows, and under `missing_files: exclude` leaves out the rows that lack one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.image_paths import FileFinder
from cvrunner.cohort.listing import Listing, name_rows
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.scans import FILE, MASK
from cvrunner.core import buckets
from cvrunner.core.phrases import counted, truncated_lines, truncated_list
from cvrunner.core.urls import url_of
from cvrunner.sources.bag_folder import BagFolder
from cvrunner.sources.scan import stored_path

ADVICE_ON_MISSING_FILES = "`--missing-files exclude` leaves out the rows whose file is missing."
MAX_NAMED = 100


def with_files(listing: Listing, options: ReadOptions) -> tuple[Listing, list[str], list[str]]:
    """Returns the listing with each path as the disk spells it, the problems of its paths, and advice on those.

    A missing bag is no problem here, because the arm that reads it names it together with its damaged bags.
    """
    exclude = options.missing_files == "exclude"
    problems: list[str] = []
    advice: list[str] = []
    keys = options.scans.file_keys if options.scans else ["image"] * options.has_image_files
    for key in keys[listing.files_checked :]:
        listing, faults, remedies = _with_images(listing, exclude, key)
        problems, advice = [*problems, *faults], list(dict.fromkeys([*advice, *remedies]))
    return _with_bags(listing, options) if exclude else listing, problems, advice


def fetch_rows(root: Path, rows: pd.DataFrame) -> None:
    """Downloads the images, scans and masks of a cohort's rows, if they lie in a bucket."""
    columns = ["image", *(name for name in rows if name.startswith((FILE, MASK)))]
    fetch_files(root, (name for column in columns for name in rows[column].dropna() if name))


def fetch_files(root: Path, names: Iterable[str]) -> None:
    if url_of(root):
        paths = {stored_path(root / name) for name in names}
        buckets.list_folders(path.parent for path in paths)
        buckets.fetch(*sorted(paths))


def _with_images(listing: Listing, exclude: bool, key: str) -> tuple[Listing, list[str], list[str]]:
    finder, cells = FileFinder(listing.root), listing.table[key]
    finder.list_folders(cells)
    found = {row: finder.find(cell) for row, cell in cells.items() if cell}
    ambiguous = {row: truncated_list(files) for row, files in found.items() if files[1:]}
    problems = truncated_lines(
        f"{name_rows([row])}: {cells[row]} could be any of {ambiguous[row]}" for row in ambiguous
    )
    paths = [next(iter(found.get(row, ())), cell) for row, cell in cells.items()]
    notes = list(listing.notes)
    if used := finder.converted:
        notes.append(f"For {counted(len(used), 'file')}, a picture of that name was used: {truncated_list(used, 3)}.")
    listing = replace(listing, table=listing.table.assign(**{key: paths}), notes=notes)

    missing = [row for row, files in found.items() if not files]
    if not ambiguous and (exclude or not missing):
        fetch_files(listing.root, (files[0] for files in found.values() if files))
    if len(missing) == len(found) > 1:
        first = f"{name_rows([missing[0]])}: {cells[missing[0]]}"
        fault = f"none of the {counted(len(found), 'file')} is under {listing.root} ({first}). See --image-root"
        return listing, [fault], []
    if exclude:
        may_be_blank = key == "mask" and "sequence" in listing.table
        is_missing, kind = (
            cells.index.isin(missing) | ((cells == "") & (not may_be_blank)),
            "mask" if key == "mask" else "image",
        )
        return (
            _without(_named(listing, is_missing, "Missing", key), is_missing, f"the {kind} file is missing"),
            problems,
            [],
        )
    faults = truncated_lines([f"{name_rows([row])}: there is no file {cells[row]}" for row in missing])
    return listing, [*faults, *problems], [ADVICE_ON_MISSING_FILES] if missing else []


def _with_bags(listing: Listing, options: ReadOptions) -> Listing:
    """Leaves out each row that any folder lacks, because all arms must score the same rows."""
    cells = listing.table["image"]
    is_missing = pd.Series(False, cells.index)
    # A folder that is not there, or that has no bag of any row, is a mistake which its arm reports.
    for root in (root for root in dict.fromkeys(options.feature_folders) if buckets.is_dir(root)):
        found = BagFolder(root).match(cells.unique())
        if not (lacking := cells.map({cell: not match.files for cell, match in found.items()})).all():
            listing, is_missing = _named(listing, lacking, f"Missing from {root}"), is_missing | lacking
    return _without(listing, is_missing, "the feature file is missing")


def _named(listing: Listing, is_missing: pd.Series, heading: str, key: str = "image") -> Listing:
    """Returns the listing with a note that names the missing files."""
    names = [cell or f"{name_rows([row])} (blank)" for row, cell in listing.table[key][is_missing].items()]
    note = f"{heading}: {truncated_list(dict.fromkeys(names), MAX_NAMED)}."
    return replace(listing, notes=[*listing.notes, note]) if names else listing


def _without(listing: Listing, is_missing: pd.Series, reason: str) -> Listing:
    return listing.without(is_missing.map({True: reason, False: ""}))
