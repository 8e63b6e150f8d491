from dataclasses import replace

import numpy as np
import pytest
import torch

from cvrunner.models.fit import is_finished, learning_rate
from tests.models.fits import STUDY


@pytest.mark.parametrize("schedule", ["plateau", "cosine"])
@pytest.mark.parametrize("seed", range(5))
def test_the_schedule_is_torchs(schedule, seed):
    recipe, random = replace(STUDY, schedule=schedule, stop_patience=30), np.random.default_rng(seed)
    optimiser = torch.optim.SGD([torch.zeros(1)], recipe.learning_rate)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", 0.5, patience=2, threshold=0, eps=0)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 30)
    history = []
    while not is_finished(history, recipe):
        rate = learning_rate(history, recipe)
        assert rate == pytest.approx(optimiser.param_groups[0]["lr"])
        history.append({"learning_rate": rate, "validation_macro_f1": round(random.random() + len(history) / 40, 1)})
        optimiser.step()
        plateau.step(history[-1]["validation_macro_f1"]) if schedule == "plateau" else cosine.step()
    assert len(history) == 30


def test_training_stops_five_epochs_after_the_first_best():
    history = [{"validation_macro_f1": score} for score in (0.5, 0.8, 0.8, 0.7, 0.8, 0.6, 0.8)]
    assert [is_finished(history[:count], STUDY) for count in range(8)] == [False] * 7 + [True]
