"""Reports the operating points beyond the one that decides: the rest of the config's, and those added afterwards."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.config.operating_point import OperatingPoint
from cvrunner.evaluation.clinical.operating_points import further_point_table
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.wording import listed
from cvrunner.targets.metrics import class_in_words

if TYPE_CHECKING:
    from cvrunner.report.results import Results

ADDED = "added_afterwards"


def further_points_table(results: "Results") -> pd.DataFrame:
    """Returns the further points' rows of operating_points.csv."""
    if not results.run:
        return pd.DataFrame()
    stored, tables = results.stored, []
    for position, point in enumerate(stored.further_points):
        thresholds = stored.further_thresholds[stored.further_thresholds["point"] == position]
        rows = further_point_table(results.predictions, point.dichotomy(results.target), thresholds, results.prevalence)
        tables.append(rows.assign(operating_point=point.name, **{ADDED: point in stored.additions.operating_points}))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def with_further_points(results: "Results", decided: pd.DataFrame) -> pd.DataFrame:
    """Returns all of operating_points.csv, given the rows of the models' own decisions, which come first."""
    if (further := results.clinical.further_points).empty:
        return decided
    point = results.record.config.deciding_point
    first = decided.assign(operating_point=point.name if point else "decision", **{ADDED: False})
    return pd.concat([first, further], ignore_index=True)


def rows_of(results: "Results", point: OperatingPoint, model: tuple[str, str]) -> pd.DataFrame:
    rows = model_rows(results.clinical.further_points, model)
    return rows[(rows["operating_point"] == point.name) & (rows["class"] == point.dichotomy(results.target).name)]


def point_in_words(results: "Results", point: OperatingPoint) -> str:
    """Returns a phrase such as `grade 2 or above at a sensitivity of 90 %`."""
    kind, value = point.criterion
    aims = {"youden": "the greatest Youden's index", "threshold": f"a fixed threshold of {value:g}"}
    name = results.classes[point.dichotomy(results.target).labels[0]]
    positive = f"grade {name} or above" if point.grade else class_in_words(name)
    return f"{positive} at {aims.get(kind, f'a {kind} of {100 * value:g} %')}"


def how_chosen(results: "Results") -> str:
    is_cv = results.record.design == "cv"
    where = "each fold's out-of-fold" if is_cv else "the validation"
    return f"Any threshold that is not fixed was chosen on {where} predictions, without the held-out {results.noun}s."


def methods(results: "Results", points: Sequence[OperatingPoint]) -> list[str]:
    named = [point_in_words(results, point) for point in points]
    return [f"Decisions were also scored for {listed(named)}.", how_chosen(results)] if named else []
