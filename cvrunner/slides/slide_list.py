"""Lists the slides that a table or a folder names."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.folders import walk_files
from cvrunner.cohort.headers import header_words, missing_columns_error
from cvrunner.cohort.image_paths import EXTENSION, FileFinder
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.sheets import HeaderNotFound, TableSource, read_sheet, sheet_name
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.paths import caseless_name
from cvrunner.core.phrases import bullets, counted, truncated_lines, truncated_list
from cvrunner.core.urls import url_of
from cvrunner.slides.dicom_series import dicom_slides, dicom_slides_in, is_dicom, series_of
from cvrunner.slides.scale import COARSEST, FINEST
from cvrunner.slides.slide import SLIDE_SUFFIXES

MAX_SLIDES = 100_000
SLIDE_COLUMNS = ("image", "slide", "slide_id", "wsi", "filename")  # ours, slideflow's, CLAM's, TRIDENT's and STAMP's
MPP_COLUMN = "mpp"


@dataclass(frozen=True)
class ListedSlide:
    path: Path
    mpp: float | None = None  # as the table states it
    names_folder: bool = False  # whether it is a series in DICOM that has its folder to itself

    @property
    def name(self) -> str:
        if self.names_folder:
            return Path(os.path.abspath(self.path)).parent.name  # noqa: PTH100, because a link keeps its own name
        return _slide_stem(self.path.name) or EXTENSION.sub("", self.path.name)


def _slide_stem(name: str) -> str | None:
    return Path(name).stem if name.lower().endswith(SLIDE_SUFFIXES) else None


def _finder(root: Path) -> FileFinder:
    return FileFinder(root, _slide_stem, is_picture=lambda name: False)


def _named_slides(finder: FileFinder, root: Path, cell: str) -> list[ListedSlide]:
    """Returns each slide that the cell may mean: a file, or else a series in the folder of that name."""
    if found := finder.find(cell):
        return [ListedSlide(root / name) for name in found]
    folder = root / cell.replace("\\", "/")
    if is_folder := buckets.is_dir(folder):
        buckets.fetch(folder)
    series = dicom_slides_in(folder) if is_folder else []
    return [ListedSlide(files[0], names_folder=True) for files in series]


def fetch_slides(slides: Iterable[Path]) -> None:
    """Downloads those of the slides that lie in a bucket, each with all its files."""
    slides = [path for path in slides if url_of(path)]
    buckets.fetch(*slides, *(path.with_suffix("") for path in slides if path.suffix.lower() == ".mrxs"))
    of_series = sorted({path.parent for path in slides if is_dicom(path)})
    buckets.fetch(*of_series, *(file for path in slides for file in _named_by(path)))


def slide_files(path: Path) -> list[Path]:
    """Returns all the files that OpenSlide may read for this slide."""
    if is_dicom(path):
        return series_of(path)
    parts = sorted(path.with_suffix("").glob("*")) if path.suffix.lower() == ".mrxs" else _named_by(path)
    return [path, *filter(Path.is_file, parts)]


def _named_by(path: Path) -> list[Path]:
    """Hamamatsu's .vms and .vmu files are lines of the form key=value, some of which name the files beside them."""
    if path.suffix.lower() not in (".vms", ".vmu"):
        return []
    with path.open(errors="replace") as file:
        values = {line.partition("=")[2].strip() for line in file}
    return [path.parent / name for name in buckets.names_in(path.parent) if name in values]


def find_slide(root: Path, cell: str) -> Path | None:
    """Returns the one slide under `root` that the cell names, with or without its extension, or else None."""
    found = _named_slides(_finder(root), root, cell)
    if len(found) != 1:
        return None
    fetch_slides([found[0].path])
    return found[0].path


def list_slides(data: TableSource, options: ReadOptions) -> list[ListedSlide]:
    """Returns each slide once, though a table may have it in several rows."""
    if isinstance(data, Path):
        buckets.fetch(data)
    if isinstance(data, pd.DataFrame) or data.is_file():
        slides = _slides_in_table(data, options)
    elif not data.is_dir():
        raise InputError(f"--data: there is no folder or table {data}.")
    elif not (slides := _slides_in_folder(data)):
        raise InputError(f"No slides under {data}. Their names end in {', '.join(SLIDE_SUFFIXES)} or .dcm.")
    slides = list(dict.fromkeys(slides))
    if len(slides) > MAX_SLIDES:
        raise InputError(f"{sheet_name(data)} has {len(slides):,} slides, and the limit is {MAX_SLIDES:,}.")
    _refuse(data, list(_name_collisions(slides)))
    fetch_slides(slide.path for slide in slides)
    return slides


def _slides_in_folder(root: Path) -> list[ListedSlide]:
    files = list(walk_files(root))
    plain = [path for path in files if _slide_stem(path.name)]
    series = [paths[0] for paths in dicom_slides(files)]
    sharing = Counter(path.parent for path in (*plain, *series))
    return [*map(ListedSlide, plain), *(ListedSlide(path, names_folder=sharing[path.parent] == 1) for path in series)]


def _slides_in_table(table: TableSource, options: ReadOptions) -> list[ListedSlide]:
    if isinstance(table, Path) and (_slide_stem(table.name) or is_dicom(table)):
        return [ListedSlide(table)]  # it is no table, but one slide
    names = [options.columns["image"]] if "image" in options.columns else SLIDE_COLUMNS

    def choose(header: list[str]) -> list[str]:
        alike = (cell for name in names for cell in header if header_words(cell) == header_words(name))
        column = next((name for name in names if name in header), None) or next(alike, None)
        return [name for name in (column, MPP_COLUMN) if name in header] if column else []

    try:
        cells = read_sheet(table, choose, options.file_options).cells
    except HeaderNotFound as error:
        raise missing_columns_error(table, {"image": names[0]}, error) from None
    root = options.root_of(table)
    stated = mask_missing(cells[MPP_COLUMN]) if MPP_COLUMN in cells else pd.Series("", cells.index)
    scales = pd.to_numeric(stated.str.replace(",", "."), errors="coerce")
    finder, slides, problems = _finder(root), [], []
    finder.list_folders(cells.iloc[:, 0])
    for row, cell in cells.iloc[:, 0].items():
        found = _named_slides(finder, root, cell) if cell else []
        if not cell:
            problems.append(f"row {row}: `{cells.columns[0]}` is blank")
        elif not found:
            problems.append(f"row {row}: there is no slide {cell} under {root}")
        elif found[1:]:
            paths = (each.path.as_posix().removeprefix(f"{root.as_posix()}/") for each in found)
            problems.append(f"row {row}: {cell} could be any of {truncated_list(paths)}")
        elif stated[row] and not FINEST <= scales[row] <= COARSEST:
            problems.append(f"row {row}: `mpp` is '{stated[row]}', not from {FINEST} to {COARSEST} microns a pixel")
        else:
            slides.append(replace(found[0], mpp=float(scales[row]) if stated[row] else None))
    if len(problems) > 1 and all("there is no slide" in problem for problem in problems) and not slides:
        problems = [f"none of its {counted(len(problems), 'slide')} was found ({problems[0]}). See --image-root"]
    _refuse(table, problems)
    return slides


def _name_collisions(slides: list[ListedSlide]) -> Iterator[str]:
    by_name = defaultdict(list)
    for slide in slides:
        by_name[caseless_name(slide.name)].append(slide)
    for first, *others in by_name.values():
        if len(paths := dict.fromkeys(slide.path for slide in (first, *others))) > 1:
            yield f"{truncated_list(paths, 5)} would share the feature file {first.name}.h5; rename all but one"
        elif others:
            yield f"{first.path} is listed with more than one `mpp`"


def _refuse(data: TableSource, problems: list[str]) -> None:
    if problems:
        raise InputError(bullets(f"{sheet_name(data)} cannot be used:", truncated_lines(problems)))
