"""What a random search draws and decides. Stored runs were made with the pinned values, so those must not change."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cvrunner.core.errors import TaskError
from tests.engine.scripted_search import SPACE, run_scripted


def drawn(out, search, seed=0):
    return pd.DataFrame(trial["settings"] for trial in run_scripted(out, lambda *_: 0.5, search, seed, 1)[0]["trials"])


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (0, [(0.0003782956384253619, 1e-4, 0.5614602859042921), (1.0988564387140061e-05, 0, 1.7199053588004087)]),
        (7, [(0.00035353894903074643, 1e-3, 1.6635285353677902), (3.612979663453588e-05, 1e-3, 0.9502494273668382)]),
    ],
)
def test_a_seed_draws_the_pinned_settings(tmp_path, seed, expected):
    np.testing.assert_allclose(drawn(tmp_path, SPACE | {"trials": 2}, seed), expected, rtol=1e-14)


def test_the_draws_follow_their_distributions():
    from cvrunner.cluster.ray_tune import sample_settings

    space = {"rate": ("loguniform", [1e-5, 1e-2]), "strength": ("uniform", [1, 3]), "decay": ("choice", [0, 0.1])}
    drawn = pd.DataFrame(sample_settings(space, 600, 0))
    assert stats.kstest(drawn["rate"], stats.loguniform(1e-5, 1e-2).cdf).pvalue > 0.01
    assert stats.kstest(drawn["strength"], stats.uniform(1, 2).cdf).pvalue > 0.01
    assert drawn["decay"].value_counts(normalize=True).to_dict() == pytest.approx({0: 0.5, 0.1: 0.5}, abs=0.06)


def test_a_search_leaves_the_callers_random_numbers_alone(tmp_path):
    before = np.random.get_state()
    drawn(tmp_path, SPACE)
    np.testing.assert_equal(np.random.get_state(), before)


def test_no_settings_are_tried_twice(tmp_path):
    assert drawn(tmp_path, {"learning_rate": [1, 2, 3, 4]})["learning_rate"].tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("factor", "winner", "order"),
    [
        (
            2,
            6,
            "0:1 1:1 2:1 3:1 4:1 5:1 6:1 7:1 8:1 9:1 10:1 11:1 0:2 0:4 0:8 1:2 4:2 5:2 6:2 6:4 6:8 10:2 11:2 11:4 "
            "0:9 6:9",
        ),
        (
            3,
            0,
            "0:1 0:3 0:9 1:1 1:3 1:9 2:1 3:1 3:3 3:9 4:1 5:1 6:1 6:3 6:9 7:1 8:1 8:3 8:9 9:1 9:3 9:9 10:1 11:1 11:3",
        ),
        (4, 1, "0:1 0:4 0:9 1:1 1:4 1:9 2:1 3:1 4:1 5:1 6:1 6:4 6:9 7:1 8:1 9:1 10:1 10:4 11:1 11:4"),
    ],
)
def test_asha_trains_the_pinned_trials_to_the_pinned_epochs_in_the_pinned_order(tmp_path, factor, winner, order):
    losses = np.random.default_rng(factor - 2).random((12, 10)).round(1)  # with ties

    def loss(trial, _, epoch):
        if (trial, epoch) in ((2, 1), (4, 4)):
            raise TaskError("It diverged.")
        return losses[trial, epoch].item()

    search = SPACE | {"trials": 12, "grace_epochs": 1, "reduction_factor": factor}
    stored, trained = run_scripted(tmp_path / "in order", loss, search)
    assert (stored["winner"], " ".join(f"{trial}:{epoch}" for trial, epoch in trained)) == (winner, order)
    assert run_scripted(tmp_path / "reversed", loss, search, pick=lambda ready: ready[-1])[0] == stored
