"""Makes the table of the permutation tests."""

import pandas as pd

from cvrunner.report.results import Results
from cvrunner.report.tables.table import Cell, Table, estimate
from cvrunner.report.wording import number, p_value


def tests(results: Results) -> Table | None:
    if (rows := results.clinical.permutations).empty:
        return None
    table = Table(
        "Against shuffled labels",
        f"Each model was fitted and scored again after the labels had been shuffled between {results.grouped('groups')}"
        ". With k of n "
        "shuffles at least as good as the true labels, p is (1 + k) / (1 + n). It is not adjusted for the number of "
        "arms, and it shows whether a model has any skill, not whether it has enough.",
        ["Model", *results.titles(rows["metric"][:1]), "Shuffled: median (middle 95 %)", "At least as good", "p"],
    )
    for row in rows.itertuples():
        name = results.names.model((row.backbone, row.method))
        if pd.isna(row.p):
            table.add(name, "", "", "", Cell("not tested", note=row.note))
        else:
            shuffled = estimate(row.shuffled_median, row.shuffled_low, row.shuffled_high)
            count = f"{row.at_least_as_good:,} of {row.permutations:,}"
            table.add(name, number(row.estimate), shuffled, count, Cell(p_value(row.p), note=row.note))
    return table
