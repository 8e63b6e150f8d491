import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvrunner.models.dataset import Vectors
from cvrunner.models.fit import FitJob, LabelledRows
from cvrunner.models.probe import Probe
from tests.models.fits import STUDY


def test_the_probe_is_a_weighted_logistic_regression_on_standardised_features():
    random = np.random.default_rng(0)
    patients = random.integers(20, size=120)
    features = (random.normal(size=(120, 9)) * np.arange(9) + patients[:, None] % 2).astype(np.float32)
    train = LabelledRows.of(np.arange(80), patients, patients % 2)
    expected = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    expected.fit(features[:80], train.labels, logisticregression__sample_weight=train.weights)
    (result,) = Probe().fit(FitJob(STUDY, None, "fp32", 0, train), Vectors(features), False)
    assert result.logits[:, 0] == pytest.approx(expected.decision_function(features), abs=1e-3)
