"""The coefficients of an arm's regression on columns, summed up over the members that fitted it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.evaluation.clinical.characteristics import MISSING
from cvrunner.targets.interface import Target

TERM = ["column", "level"]
SUMMARIES = {
    "reference": ("reference", "first"),
    "coefficient": ("coefficient", "mean"),
    "least": ("coefficient", "min"),
    "greatest": ("coefficient", "max"),
    "per_sd": ("per_sd", "mean"),
    "members": ("coefficient", "count"),
}


def coefficients_table(members: Sequence[ColumnModel], target: Target) -> pd.DataFrame:
    """Returns the mean and the range of each coefficient, for each of the model's outputs."""
    terms = [(number, *term) for number, each in enumerate(members) for term in each.encoding.terms]
    rows = pd.DataFrame(terms, columns=["member", *TERM]).fillna(MISSING)
    slopes = np.vstack([each.linear.slopes[0] for each in members])
    deviations = np.full(len(rows), np.nan)
    deviations[rows["level"] == ""] = [value for each in members for value in each.deviations] or np.nan
    # A column that was never blank in training has no such coefficient.
    kept = (rows["level"] != MISSING).to_numpy() | slopes.any(axis=1)
    rows, slopes, deviations = rows[kept], slopes[kept], deviations[kept]

    # Only differences between categories have a meaning, so each is set against the first that most members saw.
    seen = rows[~rows["level"].isin(["", MISSING])].groupby(TERM).size()
    rows["reference"] = rows["column"].map(dict(seen.groupby("column").idxmax().tolist()))
    is_reference, tables = rows["level"] == rows["reference"], []
    for name, values in zip([each.name for each in target.one_vs_rest] or [""], slopes.T, strict=True):
        of_reference = pd.Series(values, rows.index).where(is_reference).groupby([rows["member"], rows["column"]])
        values = values - of_reference.transform("first").where(rows["reference"].notna(), 0)
        own = rows.assign(coefficient=values, per_sd=values * deviations)[~is_reference]
        tables.append(own.groupby(TERM, sort=False).agg(**SUMMARIES).reset_index().assign(**{"class": name}))
    table = pd.concat(tables, ignore_index=True)
    ratios = {target.ratio_name: np.exp(table["coefficient"].clip(upper=700))} if target.ratio_name else {}
    return table[[*TERM, "class", *SUMMARIES]].assign(**ratios, penalty=np.median([each.penalty for each in members]))
