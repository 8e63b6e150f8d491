import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from cvrunner.evaluation.clinical import learning_curve_table
from tests.evaluation.clinical.scored import BINARY, drawn, table_of


def test_each_share_has_its_scores_and_its_paired_difference_to_the_largest():
    (labels, p), fold = drawn(60), np.arange(60) % 3
    shares = {1.0: p, 0.25: (p + p[::-1]) / 2}
    tables = [
        table_of(labels, own, fold=fold).assign(share=share, training_groups=40 * share + fold)
        for share, own in shares.items()
    ]
    table = learning_curve_table(pd.concat(tables), BINARY)
    for metric, score in {"auroc": roc_auc_score, "brier": brier_score_loss}.items():
        own, (small, whole) = table[table["metric"] == metric], (score(labels, shares[s]) for s in (0.25, 1))
        assert own[["share", "training_groups"]].to_numpy().tolist() == [[0.25, 11], [1, 41]]
        assert own["estimate"].tolist() == pytest.approx([small, whole])
        assert own["difference"].iloc[0] == pytest.approx(small - whole)
        assert own["difference_low"].iloc[0] < small - whole < own["difference_high"].iloc[0]
    assert learning_curve_table(tables[0], BINARY)["difference"].isna().all()
