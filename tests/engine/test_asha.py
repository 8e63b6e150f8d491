"""The search draws and decides as Ray Tune does."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cvrunner.engine.tasks.searches import promoted_trials, sample_settings


def test_the_draws_follow_their_distributions():
    space = {"rate": ("loguniform", [1e-5, 1e-2]), "strength": ("uniform", [1, 3]), "decay": ("choice", [0, 0.1])}
    drawn = pd.DataFrame(sample_settings(space, 600, 0))
    assert stats.kstest(drawn["rate"], stats.loguniform(1e-5, 1e-2).cdf).pvalue > 0.01
    assert stats.kstest(drawn["strength"], stats.uniform(1, 2).cdf).pvalue > 0.01
    assert drawn["decay"].value_counts(normalize=True).to_dict() == pytest.approx({0: 0.5, 0.1: 0.5}, abs=0.06)


def test_no_settings_are_tried_twice():
    assert sorted(each["c"] for each in sample_settings({"c": ("choice", [1, 2, 3])}, 8, 0)) == [1, 2, 3]


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_a_rung_passes_the_trials_that_ray_tunes_asha_passes(factor):
    from ray.tune.schedulers import ASHAScheduler

    for seed in range(10):
        losses = dict(enumerate(np.random.default_rng(seed).random(12).round(1).tolist()))  # with ties
        asha, theirs = ASHAScheduler("epoch", "nll", "min", max_t=100, grace_period=1, reduction_factor=factor), []
        for number, loss in losses.items():
            asha.on_trial_add(None, trial := SimpleNamespace(trial_id=number))
            if asha.on_trial_result(None, trial, {"epoch": 1, "nll": loss}) == asha.CONTINUE:
                theirs.append(number)
        assert promoted_trials(losses, factor) == theirs
