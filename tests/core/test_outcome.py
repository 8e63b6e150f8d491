import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import log_loss, roc_auc_score

from cvrunner.core.outcome import Outcome

OUTCOME = Outcome(("benign", "malignant"))
LOGITS, LABELS = np.log([[1 / 4], [1], [3], [9]]), np.array([0, 1, 0, 1])
P = np.array([0.2, 0.5, 0.75, 0.9])


def test_a_worked_example():
    p = OUTCOME.probabilities(LOGITS)
    assert p[:, 0] == pytest.approx(P)
    assert OUTCOME.decisions(p).tolist() == OUTCOME.decisions_of_logits(LOGITS).tolist() == [0, 1, 1, 1]
    assert OUTCOME.confidence(p)[:, 0] == pytest.approx([0.8, 0.5, 0.75, 0.9])
    assert OUTCOME.entropy(p)[:, 0] == pytest.approx(entropy([P, 1 - P], base=2))
    assert OUTCOME.cross_entropy(LOGITS, LABELS).mean() == pytest.approx(log_loss(LABELS, P))
    assert OUTCOME.auroc(LABELS, p) == roc_auc_score(LABELS, P)


def test_values_come_back_from_their_columns():
    np.testing.assert_array_equal(OUTCOME.values(pd.DataFrame(OUTCOME.columns("logit", LOGITS)), "logit"), LOGITS)
