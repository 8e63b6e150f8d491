import numpy as np
import pytest
from sklearn.metrics import roc_curve

from cvrunner.targets.binary import choose_threshold


@pytest.mark.parametrize("seed", range(20))
def test_each_target_picks_its_point_of_scikit_learns_curve(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(30) % 2
    p = (random.random(30) + 0.4 * labels).clip(0, 1).round(1)
    false, true, _ = roc_curve(labels, p, drop_intermediate=False)

    def reached(*criterion):
        called = p >= choose_threshold(criterion, p, labels)
        return called[labels == 1].mean(), 1 - called[labels == 0].mean()

    assert reached("sensitivity", 0.8) == pytest.approx((true[true >= 0.8][0], 1 - false[true >= 0.8][0]))
    assert reached("specificity", 0.8) == pytest.approx((true[false <= 0.2][-1], 1 - false[false <= 0.2][-1]))
    assert sum(reached("youden", 1)) - 1 == pytest.approx((true - false).max())
    assert (choose_threshold(("threshold", 0.3), p, labels), choose_threshold(("youden", 1), p, labels * 0)) == (
        0.3,
        0.5,
    )
