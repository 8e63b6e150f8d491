"""No speed-up changes what a fit computes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cvrunner.models import device
from tests.models.fits import fine_tune, small_fit


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    fit, data = small_fit(tmp_path_factory.mktemp("fit"), count=36, epochs=2)
    *_, result = fine_tune(fit, data, False)
    return fit, (data, False), result


def test_resident_images_give_the_same_logits(usual):
    fit, inputs, expected = usual
    *_, result = fine_tune(replace(fit, images_on_gpu=True), *inputs)
    np.testing.assert_allclose(result.logits, expected.logits, atol=1e-2)


def test_only_the_wanted_images_are_scored(usual):
    fit, inputs, expected = usual
    wanted = np.r_[3, 5, fit.validation.rows]
    *_, result = fine_tune(replace(fit, scored=wanted), *inputs)
    np.testing.assert_array_equal(result.logits[wanted], expected.logits[wanted])
    assert np.isnan(np.delete(result.logits, wanted)).all()


def test_one_compilation_serves_every_fit_of_an_architecture(usual, monkeypatch):
    fit, inputs, expected = usual
    graphs = []
    monkeypatch.setattr(device, "COMPILE_BACKEND", lambda graph, _: graphs.append(graph) or graph.forward)
    device.compiled_forward.cache_clear()
    *_, result = fine_tune(replace(fit, compile=True), *inputs)
    list(fine_tune(replace(fit, compile=True, seed=2, train=fit.validation, precision="fp32"), *inputs))
    device.compiled_forward.cache_clear()
    torch.compiler.reset()
    assert len(graphs) == 1
    np.testing.assert_allclose(result.logits, expected.logits, atol=1e-4)
