import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import log_loss, roc_auc_score

from cvrunner.targets.binary import Binary

TARGET = Binary(("benign", "malignant"))
LOGITS, LABELS = np.log([[1 / 4], [1], [3], [9]]), np.array([0, 1, 0, 1])
P = np.array([0.2, 0.5, 0.75, 0.9])


def test_a_worked_example():
    p = TARGET.probabilities(LOGITS)
    assert p[:, 0] == pytest.approx(P)
    assert TARGET.decisions(p).tolist() == TARGET.decisions_of_logits(LOGITS).tolist() == [0, 1, 1, 1]
    assert TARGET.confidence(p)[:, 0] == pytest.approx([0.8, 0.5, 0.75, 0.9])
    assert TARGET.entropy(p)[:, 0] == pytest.approx(entropy([P, 1 - P], base=2))
    assert TARGET.cross_entropy(LOGITS, LABELS).mean() == pytest.approx(log_loss(LABELS, P))
    assert TARGET.auroc(LABELS, p) == roc_auc_score(LABELS, P)


def test_values_come_back_from_their_columns():
    np.testing.assert_array_equal(TARGET.values(pd.DataFrame(TARGET.columns("logit", LOGITS)), "logit"), LOGITS)
