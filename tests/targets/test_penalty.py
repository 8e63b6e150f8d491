import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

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
