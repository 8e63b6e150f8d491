import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from statsmodels.duration.hazard_regression import PHReg

from cvrunner.targets.binary import Binary
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.penalty import choose_penalty
from cvrunner.targets.survival import Survival
from tests.outcomes import follow_up, signed


@pytest.mark.parametrize("columns", [10, 60])
def test_it_is_the_best_of_scikit_learns_cross_validation(columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(35, columns)) + random.normal(size=(35, 1))
    y, folds = x[:, :5].sum(axis=1) + random.normal(0, 3, 35), PredefinedSplit(np.arange(35) % 5)
    errors = {
        penalty: np.sum((cross_val_predict(Ridge(penalty), x, y, cv=folds) - y) ** 2)
        for penalty in 10 ** (np.arange(-4, 7) / 2)
    }
    assert choose_penalty(Continuous(), x, y, np.ones(35), np.arange(35)) == pytest.approx(min(errors, key=errors.get))


@pytest.mark.parametrize("target", [Binary(), Survival(), Continuous()])
def test_noise_gets_a_strong_penalty_unless_copies_of_a_patient_cross_the_folds(target):
    random, patients = np.random.default_rng(1), np.repeat(np.arange(40), 5)
    labels = {
        "binary": np.arange(40) % 2,
        "survival": signed(*follow_up(random, np.zeros(40))),
        "continuous": random.normal(size=40),
    }[target.kind][patients]
    x = random.normal(size=(40, 50))[patients] + random.normal(0, 0.05, (200, 50))
    by_patient, by_row = (choose_penalty(target, x, labels, np.ones(200), each) for each in (patients, np.arange(200)))
    assert by_patient >= 100 and by_row <= 1


def test_cox_slopes_of_more_columns_than_patients_keep_their_scale():
    random = np.random.default_rng(0)
    prognosis = random.normal(size=1120)
    x = random.normal(size=(1120, 3000))
    x[:, :100] += 0.7 * prognosis[:, None]
    target, labels, ones = Survival(), signed(*follow_up(random, prognosis)), np.ones(120)
    penalty = choose_penalty(target, x[:120], labels[:120], ones, np.arange(120))
    scores = target.fit_linear(x[:120], labels[:120], ones[None], 1 / penalty).logits(x[120:])[0]
    assert 0.6 < PHReg(np.abs(labels[120:]), scores, labels[120:] >= 0).fit().params[0] < 1.6
