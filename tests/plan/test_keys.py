"""A fit's luck follows from the seed and its training patients, and from nothing else."""

import numpy as np
import pytest

from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.bags import planted_bags, run_bags, write_cohort
from tests.studies import run_tiny

LABELS = np.arange(48) // 3 % 2


def probabilities(out):
    table = read_run(RunFolder(out)).patients("test").query("method == 'mean'")
    return {arm: own["probability"].to_numpy() for arm, own in table.groupby("backbone")}


def test_arms_that_differ_in_a_setting_that_barely_matters_barely_differ(cohort, tmp_path):
    arm = {"backbone": "test_resnet", "schedule": "cosine", "precision": "fp32"}
    arms = [arm | {"name": "a", "weight_decay": 1e-4}, arm | {"name": "b", "weight_decay": 1.000001e-4}]
    assert len(run_tiny(cohort, tmp_path, "fixed-split", backbones=[], arms=arms).worked("fit")) == 2
    np.testing.assert_allclose(*probabilities(tmp_path).values(), atol=1e-4)


@pytest.fixture(scope="module")
def bags():
    """Each patient has three bags of one size, and training sees only a sample of each."""
    return [bag.astype(np.float32) for bag in planted_bags(LABELS, sizes=(20, 21), share=0.2)]


def mil_on(root, bags, **settings):
    reading = write_cohort(root, LABELS, bags, slides_each=3)
    run_bags(root / "run", features=root / "uni", epochs=5, max_bag_size=8, **reading, **settings)
    return probabilities(root / "run")["uni"]


def test_rounding_in_the_bags_moves_no_probability_but_another_seed_does(bags, tmp_path):
    rounded = [bag.copy() for bag in bags]
    for bag in rounded[::5]:
        bag[0, 0] = np.nextafter(bag[0, 0], np.inf, dtype=np.float32)
    before = mil_on(tmp_path / "before", bags)
    np.testing.assert_allclose(mil_on(tmp_path / "rounded", rounded), before, atol=1e-4)
    assert np.abs(mil_on(tmp_path / "seed", bags, seed=1) - before).max() > 0.01
