"""Reads a table of ratings, long or wide, as one row a rating."""

import re
from collections.abc import Sequence

import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.covariates import matching
from cvrunner.cohort.headers import missing_columns_error
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.cohort.sheets import HeaderNotFound, TableSource, column_name, read_sheet, sheet_name, whole_numbers
from cvrunner.cohort.sheets.grid import MAX_ROWS
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list

# Each role, and what programs for reader studies call it. A column goes to the first role that wants it.
OTHER_NAMES = {
    "patient": ("case",),
    "unit": ("case",),
    "group": ("patient",),
    "label": ("truth",),
    "reader": (),
    "condition": ("treatment", "modality"),
}
ONLY_CONDITION = "readers"
TEMPLATE_FIELDS = ("{reader}", "{condition}")
WIDE_FORM = "If each reader has a column, name those with --rating-column, as in --rating-column 'reader*'."


def read_ratings(source: TableSource, options: ReaderOptions) -> tuple[pd.DataFrame, list[str]]:
    """Returns the text of each rating and of its roles, indexed by row number, and notes on how it was read."""
    named = {role: column_name(name) for role in OTHER_NAMES if (name := getattr(options, f"{role}_column"))}
    if len(set(named.values())) < len(named):
        raise InputError(f"Two flags name the same column: {truncated_list(named.values())}.")
    patterns = list(map(column_name, options.rating_column)) or ["rating"]

    def columns_in(header: Sequence[str]) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        roles = _roles(header, named, options.group_by == "group")
        return roles, _rating_columns([name for name in header if name and name not in roles.values()], patterns)

    def choose(header: list[str]) -> list[str]:
        roles, ratings = columns_in(header)
        fits = "patient" in roles and set(roles.values()) <= set(header) and ("reader" in roles or len(ratings) > 1)
        return [*roles.values(), *ratings] if fits and ratings else []

    try:
        sheet = read_sheet(source, choose, options.file_options)
    except HeaderNotFound as error:
        header = [column_name(cell) for cell in error.closest(lambda name: name in {*OTHER_NAMES, *named.values()})]
        roles = _roles(header, named, has_groups=False)
        free = [name for name in header if name not in roles.values()]
        required = {"patient": roles.get("patient", "patient")} | named
        if len(patterns) == 1 and len(_rating_columns(free, patterns)) < 2:
            required |= {"reader": named.get("reader", "reader")}
        required |= {each: each for each in patterns if not _rating_columns(free, [each])}
        hint = [] if options.rating_column else [WIDE_FORM]
        raise InputError("\n".join([str(missing_columns_error(source, required, error)), *hint])) from None

    roles, ratings = columns_in(sheet.header)
    table = _long_form(sheet.cells, roles, ratings, sheet_name(source))
    if roles.get("condition") in OTHER_NAMES["condition"] and "condition" not in named and not _is_read_twice(table):
        del roles["condition"], table["condition"]  # it describes the patient, and not the reading
    _require_filled(table, roles, sheet_name(source))
    if "condition" not in table:
        table["condition"] = ONLY_CONDITION
    notes = [
        f"The column `{name}` was taken for the {role}. See `--{role}-column`."
        for role, name in roles.items()
        if role not in named and name != role and role not in ("patient", "label")
    ]
    return table.assign(**{role: _one_spelling(table[role]) for role in ("reader", "condition")}), sheet.notes + notes


def _roles(header: Sequence[str], named: dict[str, str], has_groups: bool) -> dict[str, str]:
    """Returns the column of each role that is named by a flag, or that the header has."""
    roles = dict(named)
    for role, others in OTHER_NAMES.items():
        names = others if role == "group" and not has_groups else (role, *others)
        if role not in roles and (free := [name for name in names if name in header and name not in roles.values()]):
            roles[role] = free[0]
    return roles


def _rating_columns(names: Sequence[str], patterns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Returns each column of ratings with what a template reads from its name, or nothing if a pattern finds none."""
    columns: dict[str, dict[str, str]] = {}
    for pattern in patterns:
        if all(pattern.count(field) == 1 for field in TEMPLATE_FIELDS):
            expression = re.compile(re.sub(r"\\\{(reader|condition)\\\}", r"(?P<\1>.+?)", re.escape(pattern)))
            found = {name: match.groupdict() for name in names if (match := expression.fullmatch(name))}
        else:
            found = {name: {} for name in matching(pattern, names)}
        if not found:
            return {}
        columns |= found
    return columns


def _long_form(
    cells: pd.DataFrame, roles: dict[str, str], ratings: dict[str, dict[str, str]], path: str
) -> pd.DataFrame:
    """Stacks the columns of ratings. Several stand for readers or, beside a column of readers, for conditions."""
    if len(cells) * len(ratings) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} cells of ratings, which is the limit.")
    shared = pd.DataFrame({role: cells[name] for role, name in roles.items()})
    in_header = "condition" if "reader" in roles else "reader"
    parts = []
    for name, fields in ratings.items():
        fields = fields or ({in_header: name} if len(ratings) > 1 else {})
        if twice := [role for role in fields if role in roles]:
            raise InputError(
                f"{path} gives the {twice[0]} both in the column `{roles[twice[0]]}` and by the names of the columns "
                f"{truncated_list(ratings)}. Narrow --rating-column."
            )
        parts.append(shared.assign(rating=cells[name], **fields))
    table = pd.concat(parts)
    if "condition" not in roles and "condition" in table:
        table["condition"] = table["condition"].fillna("")
    masked = {role: mask_missing(table[role], AMBIGUOUS_MISSING) for role in ("rating", "label") if role in table}
    return table.assign(**masked, **({"group": mask_missing(table["group"])} if "group" in table else {}))


def _is_read_twice(table: pd.DataFrame) -> bool:
    case = list(table.columns.intersection(["patient", "unit"]))
    return bool(table.drop_duplicates([*case, "condition"]).duplicated(case).any())


def _require_filled(table: pd.DataFrame, roles: dict[str, str], path: str) -> None:
    for role in table.columns.intersection(["patient", "unit", "reader", "condition"]):
        if len(rows := table.index[(table[role] == "") & (table["rating"] != "")].unique()):
            raise InputError(
                f"{path}: `{roles.get(role, role)}` is blank beside a rating, in row {truncated_list(rows)}."
            )


def _one_spelling(names: pd.Series) -> pd.Series:
    """Returns each name as it is first spelt, whatever its case and spacing later."""
    distinct = names.drop_duplicates().reset_index(drop=True)
    first = whole_numbers(distinct).groupby(distinct.map(normalise_label)).transform("first")
    return names.map(dict(zip(distinct, first, strict=True)))
