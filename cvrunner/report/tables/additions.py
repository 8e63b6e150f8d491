"""Makes the tables of the analyses that were added afterwards. Each says so in its title, because tables travel."""

from collections.abc import Callable
from dataclasses import replace

from cvrunner.report.results import Results
from cvrunner.report.tables import clinical, cohort, comparisons, further_points, performance
from cvrunner.report.tables.table import Table

MARK = " (added afterwards)"


def _characteristics(results: Results) -> Table | None:
    if not (own := results.added.of_columns):
        return None
    table, is_added = cohort.characteristics(own), own.clinical.cohort.index.isin(results.added.characteristics.index)
    return replace(table, rows=[row for row, kept in zip(table.rows, is_added, strict=True) if kept])


def _subgroups(results: Results) -> Table | None:
    return clinical.subgroups(own) if (own := results.added.of_subgroups) else None


def _models(results: Results) -> Table | None:
    return performance.models(own) if (own := results.added.of_metric) else None


def _verdicts(results: Results) -> Table | None:
    """A pair may have been declared, but not in this metric."""
    if not (own := results.added.of_metric):
        return None
    table = comparisons.verdicts(own)
    return replace(table, rows=[("Post hoc", cells) for _, cells in table.rows])


def _points(results: Results) -> Table:
    return further_points.points_table(results, results.added.asked.operating_points)


def _marked(make: Callable[[Results], Table | None]) -> Callable[[Results], Table | None]:
    return lambda results: replace(table, title=table.title + MARK) if (table := make(results)) else None


ADDED_TABLES = {
    "added_characteristics": _marked(_characteristics),
    "added_models": _marked(_models),
    "added_verdicts": _marked(_verdicts),
    "added_operating_points": _marked(_points),
    "added_subgroups": _marked(_subgroups),
}
