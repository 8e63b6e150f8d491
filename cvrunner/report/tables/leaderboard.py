"""The leaderboard, of a benchmark or of a run of several arms."""

import pandas as pd

from cvrunner.report.leaderboard import SKILL, corrected, shared_metrics
from cvrunner.report.tables.table import Cell, Table, estimate
from cvrunner.report.wording import DisplayNames
from cvrunner.targets.interface import Target


def printed_leaderboard(rows: pd.DataFrame, target: Target, names: DisplayNames) -> Table:
    """Returns the table. `target` knows the titles of any metrics that all the targets share."""
    shown = shared_metrics(rows)
    mean = "Mean " if rows["targets"].iloc[0] > 1 else ""
    table = Table(
        "Leaderboard",
        f"{SKILL} Each range is a 95 % interval. An arm whose range of ranks includes 1 cannot be told from the best. "
        "The last row is what to expect of whichever arm comes first, on new patients: its own score is too good, "
        "because it was chosen for that score.",
        ["Arm", "Rank", f"{mean}skill".capitalize(), *(mean + target.metric(name).title for name in shown.values())],
    )
    for _, row in rows.iterrows():
        ranks = f"{row['rank_low']} to {row['rank_high']}" if row["rank_low"] < row["rank_high"] else ""
        cells = [estimate(row["skill"], row["low"], row["high"]), *(estimate(row[column]) for column in shown)]
        table.add(names.of(row["backbone"]), Cell(str(row["rank"]), ranks), *cells)
    if len(rows) > 1:
        table.add("The best arm, corrected", "", *(estimate(*corrected(rows, name)) for name in ("skill", *shown)))
    return table
