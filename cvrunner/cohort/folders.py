"""Finds the images in a folder, and reads their patients and labels from its layout or from BreakHis file names."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import MAX_IMAGES
from cvrunner.cohort.listing import Listing
from cvrunner.cohort.synthetic import MARKER
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.sources import detect_source
from cvrunner.sources.decoding import decode, map_files, may_be_mask, pixel_hash
from cvrunner.sources.masks import is_named_like_a_mask
from cvrunner.sources.scaling import IntensityScale
from cvrunner.sources.scan import ScanSource

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "dicomdir"}

Layout = tuple[str, ...]  # what each level of folders names
LABELLED_LAYOUTS: list[Layout] = [("label", "patient"), ("label", "patient", "magnification")]
BREAKHIS_NAME = re.compile(
    r"SOB_(?P<diagnosis>[BM])_(?P<subtype>[A-Z]+)-(?P<case>\d+-\d+)(?P<slide>[A-Z]*)-(?P<zoom>\d+)-(?P<sequence>\d+)"
)
BREAKHIS_EXAMPLE = "SOB_B_A-14-22549AB-100-001.png"


def list_files(root: Path) -> tuple[list[Path], list[Path]]:
    """Returns the images and the other files, as paths under `root`.

    Scans count as the images only where there is no picture, because people keep scans beside the pictures that they
    made of them. Segmentation masks count as the images only where there is nothing else.
    """
    pictures: list[Path] = []
    scans: list[Path] = []
    others: list[Path] = []
    for path in walk_files(root):
        source = detect_source(path)
        (scans if isinstance(source, ScanSource) else pictures if source else others).append(path.relative_to(root))
        if len(pictures or scans) > MAX_IMAGES:
            raise InputError(f"{root} holds more than {MAX_IMAGES:,} images, which is the limit.")
    named = list(filter(is_named_like_a_mask, [*pictures, *scans]))
    masks = dict.fromkeys(compress(named, map_files(may_be_mask, [root / path for path in named])))
    if len(masks) < len(pictures) + len(scans):
        pictures, scans = ([path for path in paths if path not in masks] for paths in (pictures, scans))
        others = [*masks, *others]
    return (pictures, [*scans, *others]) if pictures else (scans, others)


def left_out_notes(root: Path, others: list[Path]) -> list[str]:
    """Returns the notes that name the files that `list_files` did not count as images."""
    masks = dict.fromkeys(path for path in others if is_named_like_a_mask(path) and detect_source(root / path))
    rest, notes = [path for path in others if path not in masks], []
    if masks:
        notes.append(
            f"Left out {counted(len(masks), 'segmentation mask')}: {truncated_list(masks, 5)}. "
            "To train on them, list them in a table."
        )
    if rest:
        notes.append(f"Left out {counted(len(rest), 'file')} of other types: {truncated_list(rest, 5)}.")
    return notes


def walk_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        if here.is_symlink() and here.resolve() in [
            above.resolve() for above in here.parents if above.is_relative_to(root)
        ]:
            subfolders.clear()  # a link that leads in a circle
            continue
        # Names with a leading dot are system files, such as the `._*` twins that macOS writes.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (here / name for name in sorted(names) if name[0] != "." and name.lower() not in SYSTEM_FILES)


def table_of_paths(root: Path, images: list[Path], labelled: bool, may_lack: bool) -> pd.DataFrame:
    """Returns the table from whose paths --patient-pattern takes the patients. The label is the first folder."""
    names = [path.as_posix() for path in images]
    table = pd.DataFrame({"image": names}, names)
    loose = [path for path in images if len(path.parts) == 1]
    if not labelled or (loose and may_lack):
        return table
    if loose:
        raise InputError(
            f"With --patient-pattern, an image's first folder under {root} is its label, unless --patients gives the "
            f"labels. These lie in no folder: {truncated_list(loose, 3)}."
        )
    return table.assign(label=[path.parts[0] for path in images])


def table_of_layout(
    root: Path, images: list[Path], layouts: Sequence[Layout], patients: Collection[str] = ()
) -> pd.DataFrame:
    """Returns one row of text an image, indexed by its path.

    If several layouts are as deep as the images, the one whose patient folders best match `patients` is used.
    """
    by_depth = defaultdict(list)
    for path in images:
        by_depth[len(path.parts) - 1].append(path)
    if fitting := [layout for layout in layouts if set(by_depth) == {len(layout)}]:
        names = [path.as_posix() for path in images]
        cells = pd.DataFrame([path.parts[:-1] for path in images], names)
        cells = cells.apply(lambda column: column.str.strip().str.normalize("NFC"))
        layout = max(fitting, key=lambda each: cells[each.index("patient")].drop_duplicates().isin(patients).sum())
        return cells.set_axis(layout, axis=1).assign(image=names)
    expected = " or ".join("/".join([*layout, "image"]) for layout in dict.fromkeys(layouts))
    seen = [
        f"{counted(len(paths), 'image')} under {counted(depth, 'level')} of folders: {truncated_list(paths, 3)}"
        for depth, paths in sorted(by_depth.items())
    ]
    heading = (
        f"The images in {root} must all lie as {expected}, or have BreakHis names. "
        "Or take the ids from the paths with --patient-pattern, or give a table as --data."
    )
    raise InputError(bullets(heading, seen))


def is_breakhis(path: Path) -> bool:
    return bool(BREAKHIS_NAME.fullmatch(path.stem.upper()))


def list_breakhis(root: Path, paths: list[Path]) -> Listing:
    """Lists these images by their file names, which every copy of BreakHis keeps whatever its folder layout."""
    copies: dict[str, list[Path]] = defaultdict(list)
    others = []
    for path in paths:
        if is_breakhis(path):
            copies[path.stem.upper()].append(root / path)
        else:
            others.append(path)

    _check_copies_agree(copies)
    images = pd.DataFrame([_parse_breakhis_name(name, copies[name][0].relative_to(root)) for name in sorted(copies)])
    labels = images.groupby("patient")["label"].nunique()
    if (labels > 1).any():
        raise InputError(
            f"These patients have both benign and malignant file names: {truncated_list(labels.index[labels > 1])}."
        )

    notes = []
    if extra := sum(len(files) - 1 for files in copies.values()):
        notes.append(f"{counted(extra, 'file')} had the name and pixels of another; each image is used once.")
    if others:
        notes.append(
            f"Left out {counted(len(others), 'image')} not named like {BREAKHIS_EXAMPLE}: {truncated_list(others)}."
        )
    table = images.set_axis(images["image"].tolist())
    return Listing(table, root, str(root), notes, files_checked=True, synthetic=(root / MARKER).exists())


def _parse_breakhis_name(name: str, path: Path) -> dict[str, str]:
    parts = BREAKHIS_NAME.fullmatch(name)
    assert parts
    return {
        "image": path.as_posix(),
        "patient": f"{parts['subtype']}-{parts['case']}{parts['slide']}",
        "group": parts["case"],
        "label": "malignant" if parts["diagnosis"] == "M" else "benign",
        "magnification": f"{int(parts['zoom'])}X",
        "subtype": parts["subtype"],
    }


def _check_copies_agree(copies: dict[str, list[Path]]) -> None:
    problems = []
    for first, *rest in copies.values():
        for other in rest:
            try:
                if not filecmp.cmp(first, other, shallow=False) and (
                    pixel_hash(decode(first, IntensityScale())) != pixel_hash(decode(other, IntensityScale()))
                ):
                    problems.append(f"{first} and {other} have different pixels")
            except (InputError, OSError) as error:
                problems.append(str(error))
    if problems:
        heading = "Files with one BreakHis name must be copies of one image. Point --data at a single version:"
        raise InputError(bullets(heading, problems))
