"""Finds BreakHis images by file name, the one thing that every copy of the data set keeps."""

import filecmp
import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from cvrunner.cohort.listing import Listing
from cvrunner.cohort.synthetic import MARKER
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.sources.decoding import decode, pixel_hash
from cvrunner.sources.scaling import Scale

NAME = re.compile(
    r"SOB_(?P<diagnosis>[BM])_(?P<subtype>[A-Z]+)-(?P<case>\d+-\d+)(?P<slide>[A-Z]*)-(?P<zoom>\d+)-(?P<sequence>\d+)"
)
EXAMPLE = "SOB_B_A-14-22549AB-100-001.png"


def is_breakhis(path: Path) -> bool:
    return bool(NAME.fullmatch(path.stem.upper()))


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
    images = pd.DataFrame([_describe(name, copies[name][0].relative_to(root)) for name in sorted(copies)])
    labels = images.groupby("patient")["label"].nunique()
    if (labels > 1).any():
        raise InputError(
            f"These patients have both benign and malignant file names: {truncated_list(labels.index[labels > 1])}."
        )

    notes = []
    if extra := sum(len(files) - 1 for files in copies.values()):
        notes.append(f"{counted(extra, 'file')} had the name and pixels of another; each image is used once.")
    if others:
        notes.append(f"Left out {counted(len(others), 'image')} not named like {EXAMPLE}: {truncated_list(others)}.")
    table = images.set_axis(images["image"].tolist())
    return Listing(table, root, str(root), notes, is_settled=True, synthetic=(root / MARKER).exists())


def _describe(name: str, path: Path) -> dict[str, str]:
    parts = NAME.fullmatch(name)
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
                    pixel_hash(decode(first, Scale())) != pixel_hash(decode(other, Scale()))
                ):
                    problems.append(f"{first} and {other} have different pixels")
            except (InputError, OSError) as error:
                problems.append(str(error))
    if problems:
        heading = "Files with one BreakHis name must be copies of one image. Point --data at a single version:"
        raise InputError(bullets(heading, problems))
