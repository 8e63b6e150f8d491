import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score, brier_score_loss, log_loss

from cvrunner.evaluation.clinical import no_skill_table
from tests.evaluation.clinical.scored import BINARY, GRADES, data_of, drawn


@pytest.mark.parametrize("target", [BINARY, GRADES])
def test_no_skill_is_scikit_learns_dummy(target):
    labels, p = drawn(70, target)
    dummy = DummyClassifier().fit(labels, labels)
    shares, called = dummy.predict_proba(labels), dummy.predict(labels)
    expected = {
        "brier": brier_score_loss(labels, shares, scale_by_half=True),
        "nll": log_loss(labels, shares),
        "accuracy": accuracy_score(labels, called),
        "balanced_accuracy": balanced_accuracy_score(labels, called),
    }
    if not target.is_binary:
        expected["rps"] = np.mean([np.var(labels >= cut) for cut in (1, 2)])
    table = no_skill_table(data_of(labels, p, target=target)).set_index("metric")
    assert table["estimate"][list(expected)].to_dict() == pytest.approx(expected)
