"""Makes the tables of the further operating points."""

from collections.abc import Sequence

from cvrunner.config.operating_point import OperatingPoint
from cvrunner.report.operating_points import how_chosen, point_in_words, rows_of
from cvrunner.report.results import MAX_FEATURED, Results
from cvrunner.report.tables.table import Table, estimates
from cvrunner.report.wording import capitalised

MEASURES = {"threshold": "Threshold", "sensitivity": "Sensitivity", "specificity": "Specificity"}
MEASURES |= {"ppv": "PPV", "npv": "NPV"}


def declared(results: Results) -> Table:
    return points_table(results, results.stored.declared_further_points)


def points_table(results: Results, points: Sequence[OperatingPoint]) -> Table:
    table = Table(
        "Further operating points",
        f"With 95 % intervals. {how_chosen(results)} PPV and NPV are the positive and negative predictive values.",
        ["Model", *MEASURES.values()],
    )
    for point in points:
        for model in results.main_models[:MAX_FEATURED]:
            cells = estimates(rows_of(results, point, model), list(MEASURES), digits=2)
            table.add(results.names.model(model), *cells, section=capitalised(point_in_words(results, point)))
    return table
