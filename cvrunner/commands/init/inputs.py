"""Guesses what a study of a table predicts from: images, scans, the features of slides, or its other columns."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from cvrunner.cohort.covariates import MAX_CATEGORIES, are_numbers, matching, with_nulls
from cvrunner.cohort.headers import FOLD_COLUMN, LIKELY_NAMES
from cvrunner.cohort.image_paths import FileFinder
from cvrunner.cohort.sheets.grid import flattened
from cvrunner.cohort.site_columns import is_site_column
from cvrunner.commands.init.columns import MASK_NAME, UnknownTable, named_like
from cvrunner.commands.init.lines import Entry
from cvrunner.core.phrases import truncated_list

BACKBONE = "resnet50.a1_in1k"
SLIDE_OR_BAG = r"(?i)\.(?:svs|ndpi|mrxs|h5|pt|npy)$"
VOLUME = r"(?i)\.nii(?:\.gz)?$"
# A column of such a name may give the outcome away, or is no measurement at all.
NO_PREDICTORS = [
    *LIKELY_NAMES["label"][:2],
    *LIKELY_NAMES["patient"],
    r"(?!age\b).*(time|days|months|years|event)|(vital |os )?status|(os|pfs|dfs|rfs|dss|pfi)\b.*",
    r".*(surv|recur|relaps|progress|death|dead|censor|outcome|follow).*|split|group",
    FOLD_COLUMN.pattern,
]
FILES_TRIED, FOLDERS_TRIED = 20, 50
MIN_FOR_A_PATTERN = 20


def input_entries(table: UnknownTable, outcome: list[Entry], features: Path | None) -> list[Entry]:
    if features:
        return [Entry("features", features)]
    if not table.image:
        return [_columns(table, outcome)]
    cells = table.cells[table.image]
    root = _root_of(table, table.image)
    if cells.str.contains(SLIDE_OR_BAG).any() or (not root and named_like(["slide.*"], [table.image])):
        return [Entry.to_do("features", "FOLDER", "the slides' feature files, which `cvrunner embed` writes")]
    entries = []
    if not root:
        entries.append(Entry.to_do("image_root", "FOLDER", "the files are not beside the table. Say where they are"))
    elif root != table.path.parent:
        entries.append(Entry.guess("image_root", root, "the first files are there"))
    if cells.str.contains(VOLUME).all():
        entries += _of_scans(table)
    return [
        *entries,
        Entry("backbones", [BACKBONE]),
        Entry("frozen", True, "minutes on a laptop. With a GPU, false fine-tunes"),
    ]


def _root_of(table: UnknownTable, name: str) -> Path | None:
    """Returns the table's folder, or one within it, if some of the column's first files are there."""
    cells, home = table.known(name).head(FILES_TRIED), table.path.parent
    folders = islice(sorted(each for each in home.iterdir() if each.is_dir()), FOLDERS_TRIED)
    return next((root for root in (home, *folders) if any(map(FileFinder(root).find, cells))), None)


def _of_scans(table: UnknownTable) -> list[Entry]:
    masks = named_like([MASK_NAME], table.others)
    sequences = named_like([r"sequence|phase|modality|contrast"], table.others)
    return [
        *(Entry.guess("mask_column", name, "each scan is cropped to its mask") for name in masks[:1]),
        *(
            Entry.guess("sequence_column", name, f"it holds {truncated_list(table.known(name).unique(), 6)}")
            for name in sequences[:1]
        ),
        Entry.guess("slices", "largest" if masks else "all", "the files are volumes. For CT, also give a `window`"),
    ]


def _columns(table: UnknownTable, outcome: list[Entry]) -> Entry:
    with_roles = [entry.value for entry in outcome if entry.key.endswith("_column") or entry.key == "unit"]
    free = [name for name in table.others if name not in with_roles]
    doubtful = {*named_like(NO_PREDICTORS, free), *filter(is_site_column, free)}
    kept = _usable(table.cells[[name for name in free if name not in doubtful]])
    if not kept:
        return Entry.to_do("image_column", "COLUMN", "name the column of files, or list `columns` to predict from")
    left_out = f". Left out: {truncated_list(others)}" if (others := sorted(set(free) - set(kept))) else ""
    reason = f"no column names files. Remove any that was recorded after the outcome{left_out}"
    return Entry.guess("columns", _with_patterns(kept, list(table.cells)), reason)


def _usable(cells: pd.DataFrame) -> list[str]:
    """Returns the columns that hold either numbers alone or a few categories. There may be thousands."""
    if cells.columns.empty:
        return []
    values = with_nulls(cells)
    numbers, known = are_numbers(flattened(cells)).to_numpy().reshape(cells.shape).sum(axis=0), values.count()
    is_categorical = (numbers == 0) & (values.nunique() <= (known / 2).clip(upper=MAX_CATEGORIES))
    return list(cells.columns[(known > 0) & ((numbers == known) | is_categorical)])


def _with_patterns(kept: list[str], header: list[str]) -> list[str]:
    """Returns the names with a pattern such as `original_*` for many that start alike, if it finds no others."""
    patterns = {name: f"{re.split(r'(?<=[_.-])', name)[0]}*" for name in kept}
    lower_kept, lower_header = {name.lower() for name in kept}, [name.lower() for name in header]
    fitting = {
        pattern
        for pattern, count in Counter(patterns.values()).items()
        if count >= MIN_FOR_A_PATTERN and lower_kept.issuperset(matching(pattern.lower(), lower_header))
    }
    return list(dict.fromkeys(pattern if pattern in fitting else name for name, pattern in patterns.items()))
