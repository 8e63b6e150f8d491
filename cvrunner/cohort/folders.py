"""Finds the images in a folder, and reads their patients and labels from its layout or from BreakHis file names."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import MAX_IMAGES
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.sources import source_in_a_folder
from cvrunner.sources.scan import Scans

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "dicomdir"}

Layout = tuple[str, ...]  # what each level of folders names
LABELLED: list[Layout] = [("label", "patient"), ("label", "patient", "magnification")]


def list_files(root: Path) -> tuple[list[Path], list[Path]]:
    """Returns the images and the other files, as paths under `root`.

    Scans count as the images only where there is no picture, because people keep scans beside the pictures that they
    made of them.
    """
    pictures: list[Path] = []
    scans: list[Path] = []
    others: list[Path] = []
    for path in walk_files(root):
        source = source_in_a_folder(path)
        (scans if isinstance(source, Scans) else pictures if source else others).append(path.relative_to(root))
        if len(pictures or scans) > MAX_IMAGES:
            raise InputError(f"{root} holds more than {MAX_IMAGES:,} images, which is the limit.")
    return (pictures, [*scans, *others]) if pictures else (scans, others)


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
