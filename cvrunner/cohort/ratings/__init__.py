"""Turns a table of ratings, and any model's scores, into one checked reader study.

A *case* is what was rated: a patient, or a unit of one. A *reading* is one reader's ratings under one condition.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cvrunner.cohort.ids import group_column_warning, rounded_ids_warning, similar_ids_warning
from cvrunner.cohort.labels import normalise_label, read_labels
from cvrunner.cohort.ratings.layout import read_ratings
from cvrunner.cohort.ratings.model_scores import ModelScores, case_names, read_model_scores
from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.cohort.ratings.scale import RatingScale, read_scale
from cvrunner.cohort.sheets import TableSource, sheet_name
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, did_you_mean, naturally_sorted, quoted, truncated_list

LIMITS = {"case": 50_000, "reader": 200, "condition": 10}
MODEL = "model alone"  # in the place of a condition
# Such a condition is listed first, so that a difference is the gain from the other.
UNAIDED = re.compile(r"(without|w/o|no|none|unaided|unassisted|baseline|before|pre|control)([\W_].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """It holds the positions of some cases, and their (repeats, cases) ratings. A reader has one repeat."""

    cases: np.ndarray
    ratings: np.ndarray
    decisions: np.ndarray | None


@dataclass(frozen=True)
class ReaderStudy:
    labels: np.ndarray  # whether each case is positive
    groups: np.ndarray  # the number of each case's group, from 0
    readings: dict[str, dict[str, Reading]]  # by condition, and then by reader
    scale: RatingScale
    model: ModelScores | None = None
    reference: str | None = None
    positive_class: str = "positive"
    notes: list[str] = field(default_factory=list)
    id_warnings: list[str] = field(default_factory=list)  # these name patients

    @property
    def readers(self) -> list[str]:
        return naturally_sorted(reader for each in self.readings.values() for reader in each)

    @property
    def is_fully_crossed(self) -> bool:
        sizes = [len(reading.cases) for each in self.readings.values() for reading in each.values()]
        return sum(sizes) == len(self.readings) * len(self.readers) * len(self.labels)

    def model_reading(self, cases: np.ndarray | None = None) -> Reading:
        """Returns the model's scores of these cases, or of all."""
        assert self.model
        cases, decisions = np.arange(len(self.labels)) if cases is None else cases, self.model.decisions
        return Reading(cases, self.model.scores[:, cases], None if decisions is None else decisions[:, cases])


def read_reader_study(source: TableSource, scores: TableSource | None, options: ReaderOptions) -> ReaderStudy:
    """Reads the ratings, and the model's `scores` if there are any. The labels may stand in either table."""
    path = sheet_name(source)
    table, notes = read_ratings(source, options)
    table = table.assign(case=case_names(table))
    is_rated = table["rating"] != ""
    notes += _blank_notes(table, is_rated, path)
    rated = table[is_rated]
    _require_design(rated, path)
    cases = _cases(table[table["case"].isin(rated["case"].unique())], path)
    values, scale = read_scale(rated["rating"], options)
    model = None if scores is None else read_model_scores(scores, cases, options)
    labels, positive_class = _labels(cases, model, options, path)
    groups = _groups([cases, *([model.cases] if model else [])])
    _require_both_classes(labels, groups, cases)

    rated = rated.assign(rating=values.to_numpy(), case=cases.index.get_indexer(rated["case"]))
    readings = _readings(rated, scale)
    if model and MODEL in readings:
        raise InputError(f"{path} has a condition called '{MODEL}', which is what the results call the model.")
    if "group" in cases and len(grouped := cases[cases["group"] != ""]):
        notes += filter(None, [group_column_warning(grouped)])
    id_warnings = list(filter(None, [similar_ids_warning(cases["patient"]), rounded_ids_warning(cases["patient"])]))
    reference, notes = _reference(options.reference, list(readings)), notes + (model.notes if model else [])
    return ReaderStudy(labels, groups, readings, scale, model, reference, positive_class, notes, id_warnings)


def _blank_notes(table: pd.DataFrame, is_rated: pd.Series, path: str) -> list[str]:
    if not is_rated.any():
        raise InputError(f"{path} has no ratings.")
    notes = [f"Blank ratings were taken for cases that a reader did not read: {(~is_rated).sum():,}."]
    for role in ("case", "reader", "condition"):
        if unrated := set(table[role].unique()) - {"", *table[role][is_rated].unique()}:
            notes.append(f"Left out, without any rating: {counted(len(unrated), role)}.")
    return [] if is_rated.all() else notes


def _require_design(rated: pd.DataFrame, path: str) -> None:
    for role, most in LIMITS.items():
        if (count := rated[role].nunique()) > most:
            raise InputError(f"{path} has {counted(count, role)}, and the limit is {most:,}.")
    if rated["reader"].nunique() < 2:
        raise InputError(f"{path} has one reader. A test with random readers needs at least two.")
    if len(twice := rated[rated.duplicated(["case", "reader", "condition"])]):
        rows = (f"{row.case} by {row.reader} (row {row.Index})" for row in twice.head(3).itertuples())
        raise InputError(
            f"{path} has {counted(len(twice), 'repeated rating')}, such as of {truncated_list(rows)}. If the cases "
            "were read under several conditions, give --condition-column. If a patient has several cases, give "
            "--unit-column."
        )


def _cases(table: pd.DataFrame, path: str) -> pd.DataFrame:
    """Returns one row a case, indexed by its name. A label or a group need stand in only one of a case's rows."""
    rows = table.filter(["case", "patient", "unit", "label", "group"]).drop_duplicates()
    if "label" in rows:
        rows["label"] = rows["label"].map(normalise_label)
    by_case = rows.mask(rows == "").groupby("case")
    advice = {"label": "", "group": " If that column does not hold related patients, give --group-by patient."}
    for role in rows.columns.intersection(list(advice)):
        if len(differing := (counts := by_case[role].nunique()).index[counts > 1]):
            values = quoted(set(rows[role][rows["case"] == differing[0]]) - {""})
            raise InputError(
                f"{path}: the {role} differs between the rows of {truncated_list(differing)}. The first has "
                f"{values}.{advice[role]}"
            )
    return by_case.first().fillna("")


def _labels(
    cases: pd.DataFrame, model: ModelScores | None, options: ReaderOptions, path: str
) -> tuple[np.ndarray, str]:
    """Returns whether each case is positive, and that class's name. Where both tables have a label, they must agree."""
    labels, name = pd.Series(np.nan, cases.index), ""
    if "label" in cases and len(words := cases["label"][cases["label"] != ""]):
        found = read_labels(words, options.positive, options.negative)[0]
        labels, name = found.reindex(cases.index), truncated_list(sorted(words[found == 1].unique()), 8, " or ")
    if model and "label" in model.cases:
        words = model.cases["label"].map(normalise_label).set_axis(cases.index).loc[lambda each: each != ""]
        # cvrunner writes its positive class as 1, whatever the ratings call it.
        flags = ((), ()) if name and set(words) <= {"0", "1"} else (options.positive, options.negative)
        theirs = read_labels(words, *flags)[0].reindex(cases.index)
        if len(differing := cases.index[(labels - theirs).abs() == 1]):
            raise InputError(
                f"The ratings and the model's table disagree on the label of {len(differing):,} of {len(cases):,} "
                f"cases: {truncated_list(differing)}. Check the ids, and that both count the same class as positive."
            )
        labels, name = labels.fillna(theirs), name or truncated_list(sorted(words[theirs == 1].unique()), 8, " or ")
    if labels.isna().all():
        raise InputError(f"{path} needs the true label of each case. --label-column names that column.")
    if len(blank := cases.index[labels.isna()]):
        raise InputError(f"{path}: the label is blank for {truncated_list(blank)}. Fill it in, or remove the ratings.")
    return labels.to_numpy() == 1, name


def _groups(tables: list[pd.DataFrame]) -> np.ndarray:
    """Joins the cases that share a patient or a group in any of the tables, each of which has one row a case."""
    count, firsts = len(tables[0]), []
    for ids in (table[role].to_numpy() for table in tables for role in ("patient", "group") if role in table):
        first = pd.Series(np.arange(count)).groupby(ids).transform("first")
        firsts.append(np.where(ids == "", np.arange(count), first))
    links = np.tile(np.arange(count), len(firsts)), np.concatenate(firsts)
    return connected_components(coo_array((np.ones(len(links[0])), links), (count, count)), directed=False)[1]


def _require_both_classes(labels: np.ndarray, groups: np.ndarray, cases: pd.DataFrame) -> None:
    for name, of_class in (("positive", labels), ("negative", ~labels)):
        if len(np.unique(groups[of_class])) < 2:
            advice = " If `group` does not hold related patients, give --group-by patient." * ("group" in cases)
            raise InputError(
                f"The study has {counted(of_class.sum(), f'{name} case')}, and needs two independent ones of each "
                f"class.{advice}"
            )


def _readings(rated: pd.DataFrame, scale: RatingScale) -> dict[str, dict[str, Reading]]:
    conditions = sorted(naturally_sorted(rated["condition"].unique()), key=lambda name: not UNAIDED.fullmatch(name))
    readings: dict[str, dict[str, Reading]] = {condition: {} for condition in conditions}
    for (condition, reader), rows in rated.sort_values("case").groupby(["condition", "reader"]):
        ratings = rows["rating"].to_numpy(float)[None]
        decisions = None if scale.threshold is None else ratings >= scale.threshold
        readings[condition][reader] = Reading(rows["case"].to_numpy(), ratings, decisions)
    return {name: {reader: each[reader] for reader in naturally_sorted(each)} for name, each in readings.items()}


def _reference(wanted: str | None, conditions: list[str]) -> str | None:
    if wanted is None:
        return None
    if found := [name for name in conditions if normalise_label(name) == normalise_label(wanted)]:
        return found[0]
    raise InputError(f"--reference: there is no condition '{wanted}'. {did_you_mean(wanted, conditions)}")
