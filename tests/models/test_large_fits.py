"""Gradient accumulation, activation checkpointing, and how a batch is dealt out to ranks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load

import cvrunner
from cvrunner.models.dataset import batch_parts, batch_slices
from cvrunner.models.device import accelerated
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob
from cvrunner.models.profiling import _saved_for_backward, time_steps
from cvrunner.models.training import Trainer
from tests.models.fits import STUDY, fine_tune, small_fit, workload_of
from tests.studies import run_tiny


def test_every_row_counts_once_and_every_rank_ends_every_step():
    random = np.random.default_rng(0)
    for _ in range(200):
        ranks, each, rows = random.integers([1, 1, 2], [6, 4, 90]).tolist()
        recipe = replace(
            STUDY, batch_size=2 * ranks * each + int(random.integers(9)), gradient_accumulation=ranks * each
        )
        steps, counted = list(batch_slices(rows, recipe.batch_size)), np.zeros(rows)
        for rank in range(ranks):
            parts = list(batch_parts(rows, FitJob.without_rows(recipe, None, "fp32", ranks=ranks, rank=rank)))
            assert sum(part.ends_step for part in parts) == len(steps) and parts[-1].ends_step
            for positions, share, _ in parts:
                assert len(counted[positions]) >= 2
                counted[positions] += share / len(counted[positions])
        assert counted == pytest.approx([1 / len(range(rows)[step]) for step in steps for _ in range(rows)[step]])


def test_accumulated_gradients_are_those_of_the_whole_batch(tmp_path):
    fit, data = small_fit(tmp_path, "test_convnext", count=28, epochs=2, learning_rate=1e-3)
    in_parts = replace(fit, recipe=replace(fit.recipe, gradient_accumulation=3))
    (*_, whole), (*_, parts) = (fine_tune(job, data, False) for job in (fit, in_parts))
    assert parts.logits == pytest.approx(whole.logits, abs=1e-3) and np.ptp(whole.logits) > 0.1
    assert parts.history[0]["train_loss"] == pytest.approx(whole.history[0]["train_loss"], abs=1e-5)


@pytest.mark.parametrize("architecture", ["test_resnet", pytest.param("test_vit", marks=pytest.mark.slow)])
def test_checkpointed_activations_change_no_weight_or_statistic_and_are_not_kept(tmp_path, architecture):
    fit, data = small_fit(tmp_path, architecture, 64, 16, epochs=1)
    jobs = fit, replace(fit, activation_checkpointing=True)
    (*_, kept), (*_, again) = (fine_tune(job, data, False) for job in jobs)
    torch.testing.assert_close(load(again.weights), load(kept.weights), atol=0, rtol=0)
    with accelerated(False, "fp32") as accelerator:
        before, after = (_saved_for_backward(Trainer(FineTune(), data, job, accelerator)) for job in jobs)
    assert after < 0.9 * before


def test_saved_activations_are_those_of_one_batch_however_many_follow(tmp_path):
    workload = workload_of(*small_fit(tmp_path, batch_size=4))
    with accelerated(False, "fp32") as accelerator:
        half, one, three = (_saved_for_backward(workload.trainer(rows, accelerator)) for rows in (2, 4, 12))
    assert one == pytest.approx(2 * half, rel=0.02)
    assert three == pytest.approx(one, abs=100)  # the epoch's labels and weights share their storages


def test_evaluation_is_timed_by_the_rows_that_were_computed(tmp_path, monkeypatch):
    """A batch of 2 is padded to 8, so 8 rows share the call's time."""
    monkeypatch.setattr("cvrunner.models.profiling._seconds", lambda call: 1.0)
    timing = time_steps(workload_of(*small_fit(tmp_path, batch_size=2)), False)
    assert (timing.train, timing.evaluate) == (1 / 2, 1 / 8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gradient_accumulation": 5}, "into 5 parts.*at least 10"),
        ({"gradient_accumulation": 2, "compile": "always"}, "cannot be compiled"),
        ({"gpus_per_fit": 2}, "cannot run under `executor: inline`"),
        ({"gpus_per_fit": 1.5}, "or a whole number of them"),
        ({"gpus_per_fit": 4, "executor": "ray"}, "asks for 4 times 1 CPU and 1 GPU"),
    ],
)
def test_a_fit_that_cannot_be_cut_so_is_refused(cohort, tmp_path, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        run_tiny(cohort, tmp_path, **settings)
