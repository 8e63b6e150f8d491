"""Checks a table that lists images, and makes it a cohort."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import MAX_IMAGES, NO_MAGNIFICATION, Cohort
from cvrunner.cohort.labels import label_words, read_labels
from cvrunner.cohort.run_labels import RunLabels
from cvrunner.core.errors import InputError
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import bullets, counted, some

COLUMN_ROLES = ("image", "patient", "label", "magnification", "group")
MAX_MAGNIFICATIONS = 64
MOST_OF_A_KIND = 500  # lines of one kind of problem


@dataclass(frozen=True)
class Reading:
    """How to read a cohort; the config keys of the same names explain it."""

    columns: dict[str, str] = field(default_factory=dict)  # a role to its column, where that has another name
    image_root: Path | None = None
    group_by: str = "group"
    positive: Sequence[str] = ()
    run_labels: RunLabels | None = None  # of the run that is to score these patients
    may_lack: Sequence[str] = ()  # roles that need no column, even if `columns` names one

    def labels(self, words: pd.Series) -> tuple[pd.Series, Outcome]:
        read = self.run_labels.read if self.run_labels else read_labels
        return read(words, self.positive)


def cohort_of(table: pd.DataFrame, root: Path, source: str, reading: Reading) -> Cohort:
    """`table` holds text under the names of COLUMN_ROLES, and is indexed by row number or, for folders, by path."""
    if len(table) > MAX_IMAGES:
        raise InputError(f"{source} lists more than {MAX_IMAGES:,} images, which is the limit.")
    if reading.group_by == "patient":
        table = table.drop(columns="group", errors="ignore")
    if "label" in table:
        table = table.assign(label=label_words(table["label"]))
    if "magnification" in table:
        table = table.assign(magnification=_magnifications(table["magnification"]))
    problems = [
        line for name in table for line in _capped([f"{_at([row])}: `{name}` is blank" for row in _blank(table[name])])
    ]

    found = _find_files(table["image"][table["image"] != ""], root)
    problems += _file_problems(table["image"], found, root)
    outcome, words, checked = Outcome(), [], table
    if "label" in table and len(given := table["label"][table["label"] != ""]):
        try:
            labels, outcome = reading.labels(given)
        except InputError as error:
            problems.append(str(error))
        else:
            # Two words for one class are one label.
            checked = table.assign(label=given.groupby(labels).transform("first").reindex(table.index, fill_value=""))
            words = sorted(given.unique())
    for column in table.columns.difference(["image", "patient", "magnification"]):
        problems += _capped(list(_conflicts(checked, table[column])))
    table = table.assign(magnification=table.get("magnification", NO_MAGNIFICATION))
    if (kinds := table["magnification"].nunique()) > MAX_MAGNIFICATIONS:
        problems.append(f"`magnification` has {kinds:,} values; the limit is {MAX_MAGNIFICATIONS}")
    if problems:
        raise InputError(bullets(f"{source} cannot be used:", problems))

    table = table.assign(
        image=found, group=table.get("group", table["patient"]), **({"label": labels} if words else {})
    )
    order = [name for name in ("image", "patient", "group", "label", "magnification") if name in table]
    images = table[[*order, *table.columns.difference(order)]].sort_values(["patient", "magnification", "image"])
    return Cohort(root, images.reset_index(drop=True), outcome, label_words=words)


def _magnifications(cells: pd.Series) -> pd.Series:
    """40, 40.0, 40x, x40 and `40 ×` are 40X. Other categories differ by more than case and spacing."""
    names = label_words(cells).str.upper()
    number = names.str.extract(r"^[X×]? ?(\d+(?:[.,]\d+)?(?:E[+-]\d\d)?) ?[X×]?$")[0].str.replace(",", ".")
    return number.dropna().map(lambda text: f"{float(text):.12g}X").reindex(names.index).fillna(names).astype("str")


def _blank(cells: pd.Series) -> pd.Index:
    return cells.index[cells == ""]


def _at(places: Sequence[object]) -> str:
    prefix = "" if isinstance(places[0], str) else "row " if len(places) == 1 else "rows "
    return prefix + some(places)


def _capped(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_OF_A_KIND
    return [*lines[:MOST_OF_A_KIND], f"and {more:,} more like that"] if more > 0 else lines


def _conflicts(checked: pd.DataFrame, shown: pd.Series) -> Iterator[str]:
    column = str(shown.name)
    rows = checked[(checked[column] != "") & (checked["patient"] != "")]
    torn = rows[rows.groupby("patient")[column].transform("nunique") > 1]
    for patient, own in shown[torn.index].groupby(torn["patient"]):
        values = (f"'{value}' ({_at(places.index.tolist())})" for value, places in own.groupby(own))
        yield f"patient {patient} has more than one `{column}`: {some(values)}"


def _find_files(cells: pd.Series, root: Path) -> pd.Series:
    """Each path as the disk spells it, or None. A table from Windows or macOS may differ in slash, case or accents."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    @cache
    def entries(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(root / folder) if os.path.isdir(root / folder) else []:  # noqa: PTH112, PTH208
            names.setdefault(plain(name), []).append(name)
        return names

    def find(cell: str) -> str | None:
        path = Path(cell.replace("\\", "/"))
        # Unlike Path's, these functions answer no to a name that is too long.
        if not os.path.isfile(root / path):  # noqa: PTH113
            parts, path = path.parts, Path()
            for part in parts:
                alike = entries(path).get(plain(part), [])
                path /= alike[0] if len(alike) == 1 else part
        return path.as_posix() if os.path.isfile(root / path) else None  # noqa: PTH113

    return cells.map(find)


def _file_problems(cells: pd.Series, found: pd.Series, root: Path) -> list[str]:
    missing = found.index[found.isna()]
    if len(missing) == len(found) > 1:
        first = f"{_at([missing[0]])}: {cells[missing[0]]}"
        return [f"none of the {counted(len(found), 'file')} is under {root} ({first}). See --image-root"]
    # By the file itself, so that links and other spellings of a path count too.
    files = found.dropna().map(lambda name: str((root / name).resolve()))
    repeated = files[files.duplicated(keep=False)]
    twice = [
        f"{_at(rows.index.tolist())}: {cells[rows.index[0]]} is listed more than once"
        for _, rows in repeated.groupby(repeated, sort=False)
    ]
    return _capped([f"{_at([row])}: there is no file {cells[row]}" for row in missing]) + _capped(twice)
