"""Reports the permutation tests: their rows and their sentences."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.evaluation.permutations import permutation_test
from cvrunner.evaluation.predictions import MODEL_COLUMNS
from cvrunner.report.wording import listed, number, p_equals

if TYPE_CHECKING:
    from cvrunner.report.results import Results

COLUMNS = [*MODEL_COLUMNS, "metric", *permutation_test(0, np.zeros(1)), "note"]
UNFINISHED = "its permutations are unfinished or damaged, so the run's command must be repeated"


def permutations_table(results: "Results") -> pd.DataFrame:
    """Returns the rows of permutations.csv. An arm that was not tested has only a note, which says why."""
    rows: list[dict] = []
    for arm, test in results.record.permutations.items() if results.run else ():
        row: dict = {"backbone": arm, "method": test.method, "metric": test.metric}
        if (scores := results.stored.permutations.get(arm)) is None:
            rows.append(row | {"note": test.why_untested or UNFINISHED})
        else:
            alone = f"{counted(test.groups_unmoved, 'group')} had none to trade labels with" * bool(test.groups_unmoved)
            rows.append(row | permutation_test(scores[0], scores[1:]) | {"note": alone})
    return pd.DataFrame(rows, columns=COLUMNS).astype({"permutations": "Int64", "at_least_as_good": "Int64"})


def summary(results: "Results") -> list[str]:
    """Returns a sentence on the primary arm's test, or else on the first that there is, and one on the untested."""
    rows, sentences = results.clinical.permutations, []
    tested = rows.dropna(subset="p")
    for row in tested.sort_values("backbone", key=lambda arms: arms != results.primary_model[0], kind="stable")[
        :1
    ].itertuples():
        sentences.append(
            f"Fitted again on shuffled labels, {results.names.model((row.backbone, row.method))} reached its "
            f"{results.target.metric(row.metric).phrase} of {number(row.estimate)} in {row.at_least_as_good:,} of "
            f"{counted(row.permutations, 'permutation')} ({p_equals(row.p)})."
        )
    return [*sentences, *_untested(results)]


def methods(results: "Results") -> list[str]:
    if (tested := results.clinical.permutations.dropna(subset="p")).empty:
        return _untested(results)
    record, first = results.record, tested.iloc[0]
    alike = "of the same size" + (" and site" if record.site_column else "")
    if record.config.has_given_folds and not results.sites_held_out:
        alike += " and period" if record.is_temporal else " and part of the split"
    models = listed(map(results.names.model, tested[MODEL_COLUMNS].itertuples(index=False, name=None)))
    return [
        f"We tested {models} against {counted(first['permutations'], 'permutation')} of the labels. In each, whole "
        f"{results.grouped('groups')} {alike} traded their labels, together with their places in the splits, and the "
        "regressions, any choice of their penalty, the calibration and the aggregation were fitted again.",
        f"With k of n permutations reaching at least the observed {results.target.metric(first['metric']).phrase}, "
        "the one-sided p-value was (1 + k) / (1 + n).",
        *_untested(results),
    ]


def _untested(results: "Results") -> list[str]:
    rows = results.clinical.permutations
    return [
        f"No permutation test was made of {listed(map(results.names.of, arms))}: {why}."
        for why, arms in rows[rows["p"].isna()].groupby("note", sort=False)["backbone"]
    ]
