from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from cvrunner.training import finetune
from cvrunner.training.device import accelerated, best_precision, release_memory
from cvrunner.training.finetune import Trainer, fine_tune
from cvrunner.training.frozen import embed
from cvrunner.training.timing import time_steps
from tests.training.fits import small_fit

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card")]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_a_fit_learns_and_resumes_on_the_card(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(finetune, "WORK_PER_CHECKPOINT", 0)
    precision = best_precision(True) if precision == "auto" else precision
    fit, store, weights = small_fit(tmp_path, precision=precision, epochs=10)
    first, *_ = fine_tune(fit, store, weights, True)
    *_, result = fine_tune(fit, store, weights, True, first.checkpoint)
    assert roc_auc_score(fit.stop.labels, result.logits[fit.stop.rows]) > 0.9


@pytest.mark.parametrize("precision", ["fp16", "auto"])
def test_no_step_waits_for_the_card(tmp_path, precision):
    precision = best_precision(True) if precision == "auto" else precision
    with accelerated(True, precision) as accelerator:
        trainer = Trainer(*small_fit(tmp_path, precision=precision), accelerator)
        trainer.steps(1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = trainer.steps(2)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_card_and_the_cpu_embed_alike(tmp_path):
    fit, store, weights = small_fit(tmp_path)
    on_cpu, on_card = (embed(fit.backbone, "fp32", np.arange(9), store, weights, gpu) for gpu in (False, True))
    np.testing.assert_allclose(on_card, on_cpu, atol=1e-2)


def test_memory_returns_to_its_level_between_fits(tmp_path):
    arguments, levels = small_fit(tmp_path, "resnet18", epochs=1), []
    for _ in range(3):
        list(fine_tune(*arguments, True))
        release_memory()
        levels.append(torch.cuda.memory_allocated())
    assert levels[2] == levels[0]


@pytest.mark.parametrize("option", ["compile", "images_on_gpu"])
def test_each_optional_speed_up_learns_and_never_waits_for_the_card(tmp_path, option):
    fit, store, weights = small_fit(tmp_path, precision=best_precision(True), epochs=10)
    fit = replace(fit, **{option: True})
    for _ in range(2):  # the second fit meets what the first left behind
        *_, result = fine_tune(fit, store, weights, True)
        assert roc_auc_score(fit.stop.labels, result.logits[fit.stop.rows]) > 0.9
    with accelerated(True, fit.precision) as accelerator:
        trainer = Trainer(fit, store, weights, accelerator)
        trainer.steps(1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.steps(2)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_the_timed_steps_see_the_cards_memory(tmp_path):
    fit, _, _ = small_fit(tmp_path, "resnet18")
    timing = time_steps(fit.backbone, fit.recipe, best_precision(True), False, True)
    # The weights, their gradients and Adam's two moments
    assert 16 * fit.backbone.parameters < timing.card_memory < timing.card_size
