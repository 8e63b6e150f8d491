"""Reads one model's scores, and finds among them the cases that were rated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.headers import missing_columns_error
from cvrunner.cohort.ids import normalise_id
from cvrunner.cohort.labels import STANDARD_LABELS, labels_with_rows, normalise_label
from cvrunner.cohort.measurements import numbers_by_row
from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.cohort.sheets import FileOptions, HeaderNotFound, TableSource, column_name, read_sheet, sheet_name
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import find_model, model_name
from cvrunner.core.phrases import counted, truncated_list

OPTIONAL = ("backbone", "method", "repeat", "fold", "decision", "threshold", "seen")


@dataclass(frozen=True)
class ModelScores:
    """It holds (repeats, cases) arrays in the order of the rated cases. Only a cross-validation has several repeats."""

    name: str  # of the method, if the table has one
    scores: np.ndarray
    decisions: np.ndarray | None
    threshold: float | None  # where one gave all the decisions
    cases: pd.DataFrame  # the text of the patient and, as far as the table has them, of the group and the label
    is_cross_validated: bool
    notes: list[str]


def case_names(table: pd.DataFrame) -> pd.Series:
    return table["patient"] + " / " + table["unit"] if "unit" in table else table["patient"]


def read_model_scores(source: TableSource, rated: pd.DataFrame, options: ReaderOptions) -> ModelScores:
    """Reads what `predict` writes, a run's patients.csv, or ids and scores. Each rated case must have a score."""
    path = sheet_name(source)
    table, notes = _cells(source, options)
    table, name = _one_method(table, options.method, path)
    table = table.assign(repeat=table.get("repeat", ""), case=_case_numbers(table, rated, path))
    if unread := case_names(table[table["case"] < 0]).nunique():
        notes.append(f"The model also scored {counted(unread, 'case')} that nobody rated. Those were left out.")
    table = table[table["case"] >= 0]
    if len(twice := table[table.duplicated(["repeat", "case"])]):
        raise InputError(f"{path} has several scores for {truncated_list(case_names(twice).unique())}.")
    table = table.assign(score=_numbers(table["score"], "score")).dropna(subset="score")
    counts = np.bincount(table["case"], minlength=len(rated))
    if len(lacking := case_names(rated)[counts < max(table["repeat"].nunique(), 1)]):
        raise InputError(
            f"{path} lacks a score for {len(lacking):,} of the {len(rated):,} rated cases: {truncated_list(lacking)}. "
            "Spell the ids alike in both tables, score those cases, or remove their ratings."
        )

    table, shape = table.sort_values(["repeat", "case"]), (-1, len(rated))
    decisions, threshold = _decisions(table, options.model_threshold, path)
    if "seen" in table and (seen := table["case"][table["seen"].map(normalise_label).isin(["true", "1"])].nunique()):
        notes.append(f"The model was trained on {counted(seen, 'rated case')}, so its results are optimistic.")
    return ModelScores(
        name,
        table["score"].to_numpy(float).reshape(shape),
        None if decisions is None else decisions.to_numpy(bool).reshape(shape),
        threshold,
        table.iloc[: len(rated)].filter(["patient", "group", "label"]).reset_index(drop=True),
        "fold" in table and table["fold"].nunique() > 1,
        notes,
    )


def _cells(source: TableSource, options: ReaderOptions) -> tuple[pd.DataFrame, list[str]]:
    """Returns the columns under the names of their roles. Each may have cvrunner's name, or that in the ratings."""
    spellings: dict[str, list[str | None]] = {
        "patient": ["patient", options.patient_column, "case", "id"],
        "score": [options.score_column] if options.score_column else ["probability", "score"],
        "unit": ["unit", options.unit_column, "case"],
        "label": ["label", options.label_column, "truth"],
        "group": ["group", options.group_column] if options.group_by == "group" else [],
        **{role: [role] for role in OPTIONAL},
    }
    names = {role: [column_name(name) for name in each if name] for role, each in spellings.items()}

    def roles_in(header: Sequence[str]) -> dict[str, str]:
        roles: dict[str, str] = {}
        for role, each in names.items():
            if free := [name for name in each if name in header and name not in roles.values()]:
                roles[role] = free[0]
        return roles

    def choose(header: list[str]) -> list[str]:
        roles = roles_in(header)
        return list(roles.values()) if {"patient", "score"} <= set(roles) else []

    try:
        sheet = read_sheet(source, choose, FileOptions(encoding=options.encoding, sheet_setting="saving it alone"))
    except HeaderNotFound as error:
        header = error.closest(lambda name: name in (*names["patient"], *names["score"]))
        found = roles_in(list(map(column_name, header)))
        # These keys are no roles, so that the message proposes no flag of the ratings.
        required = {f"model {role}": found.get(role, names[role][0]) for role in ("patient", "score")}
        hint = "--score-column names the scores, which must rise with the chance of the positive class."
        raise InputError(f"{missing_columns_error(source, required, error)} {hint}") from None
    table = pd.DataFrame({role: sheet.cells[name] for role, name in roles_in(sheet.header).items()})
    masked = {role: mask_missing(table[role]) for role in table.columns.intersection(["group", "label", *OPTIONAL[2:]])}
    table = table.assign(**masked)
    empty = [role for role in table.columns.difference(["patient", "score"]) if (table[role] == "").all()]
    return table.drop(columns=empty), list(sheet.notes)


def _one_method(table: pd.DataFrame, method: str | None, path: str) -> tuple[pd.DataFrame, str]:
    if "method" in table and len(blank := table.index[table["method"] == ""]):
        raise InputError(f"{path}: `method` is blank in row {truncated_list(blank)}.")
    ids = table.reindex(columns=["backbone", "method"], fill_value="")
    models = list(ids.drop_duplicates().itertuples(index=False, name=None))
    if method and models == [("", "")]:
        raise InputError(f"--method: {path} has no column `method`.")
    if not method and len(models) > 1:
        raise InputError(
            f"{path} has several methods: {truncated_list(map(model_name, models))}. Pick one by --method."
        )
    chosen = find_model(method, models) if method else models[0]
    return table[(ids == list(chosen)).all(axis=1)], model_name(chosen).removesuffix("/")


def _case_numbers(table: pd.DataFrame, rated: pd.DataFrame, path: str) -> pd.Series:
    """Returns the position of each row's case among the rated ones, or -1."""
    scored = table.drop_duplicates(list(table.columns.intersection(["patient", "unit"])))
    if ("unit" in table) == ("unit" in rated):
        theirs, ours = case_names(table), case_names(rated)
    else:
        theirs, ours = table[_single_id(scored, path)], rated[_single_id(rated, "The table of ratings")]
    # A spreadsheet drops the zeros of 007. Ids are matched without them only where that merges none.
    plain = [ids.map({name: normalise_id(name) for name in ids.unique()}) for ids in (theirs, ours)]
    if not ours.isin(theirs).all() and [ids.nunique() for ids in plain] == [theirs.nunique(), ours.nunique()]:
        theirs, ours = plain
    return pd.Series(pd.Index(ours).get_indexer(theirs), table.index)


def _single_id(cases: pd.DataFrame, path: str) -> str:
    """Returns the one column that tells the cases apart, for a match with a table that has no units."""
    for column in ("patient", "unit"):
        if column in cases and cases[column].is_unique:
            return column
    raise InputError(
        f"{path} has several units for a patient, such as two eyes, but the other table has no column of units. "
        "Give both a column `unit`, or name it by --unit-column."
    )


def _decisions(table: pd.DataFrame, threshold: float | None, path: str) -> tuple[pd.Series | None, float | None]:
    """Returns the model's decisions and their one threshold. A score alone gives none, because 0.5 would be a guess."""
    if threshold is not None:
        if not table["score"].min() < threshold <= table["score"].max():
            raise InputError(
                f"--model-threshold {threshold:g} does not divide the scores, which run from "
                f"{table['score'].min():g} to {table['score'].max():g}."
            )
        return table["score"] >= threshold, threshold
    cuts = _numbers(table["threshold"], "threshold") if "threshold" in table else pd.Series(np.nan, table.index)
    single = float(cuts.iloc[0]) if cuts.notna().all() and cuts.nunique() == 1 else None
    if "decision" not in table:
        return (table["score"] >= cuts, single) if cuts.notna().all() else (None, None)
    words = table["decision"].map(normalise_label)
    if len(strays := words[~words.isin(STANDARD_LABELS)]):
        raise InputError(
            f"{path}: `decision` must be 0 or 1, but has {labels_with_rows(strays)}. Or give --model-threshold."
        )
    return words.map(STANDARD_LABELS) == 1, single


def _numbers(cells: pd.Series, name: str) -> pd.Series:
    """Returns the numbers, with 80 % as 0.8, and NaN for blanks."""
    cells = mask_missing(cells)
    text = pd.Series(cells.str.removesuffix("%").str.strip(), name=name)
    values = pd.to_numeric(text, errors="coerce").astype(float)
    if not np.isfinite(values[text != ""]).all():  # as with decimal commas
        values = numbers_by_row(text, "Correct them.")
    return values.where(~cells.str.endswith("%"), values / 100)
