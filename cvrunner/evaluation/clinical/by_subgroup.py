"""The results within each subgroup of patients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvrunner.cohort.sheets import column_name
from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.characteristics import characteristic
from cvrunner.evaluation.clinical.parts import Parts, part_columns

NOT_DIVIDED = "(not divided: its values could name a patient)"


def subgroups_table(
    data: Predictions,
    columns: pd.DataFrame | None,
    names: Sequence[str],
    series: Sequence[ModelId],
    thresholds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Every scored patient is in one subgroup of each column, even one whose value is missing."""
    parts, rows = Parts(data, series, thresholds), []
    for name in names:
        assert columns is not None, "a run stores the columns of its subgroups"
        column = characteristic(data.ids, columns, name if name in columns else column_name(name))
        subgroups = pd.Series(NOT_DIVIDED, data.ids.index) if column.identifies else column.subgroups()
        for subgroup in subgroups.drop_duplicates().sort_values():
            place = {"column": name, "subgroup": subgroup}
            rows += [place | row for row in parts.scores(np.asarray(subgroups == subgroup))]
    return pd.DataFrame(rows, columns=["column", "subgroup", *part_columns(data.target)])
