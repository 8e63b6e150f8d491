"""Whole commands on a GPU, real or pretend, with each kind of model."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.gpu_check.cohorts import write_bags, write_images
from benchmarks.gpu_check.sizes import REHEARSAL
from benchmarks.gpu_check.studies import using_the_gpu
from tests.studies import invoke

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]

BACKBONE = {"backbones": ["test_resnet"], "pretrained": False, "image_size": 32}
MODELS = {
    "probe": (write_images, BACKBONE | {"frozen": True}),
    "fine-tuning": (write_images, BACKBONE | {"epochs": 1, "batch_size": 16}),
    "mil": (write_bags, {"epochs": 2}),
}
DESIGNS = {"cv": {"folds": 3, "repeats": 1, "inner_folds": 2}, "fixed-split": {}}


def succeed(*arguments):
    with using_the_gpu(arguments[0]):
        result = invoke(*arguments)
        assert result.exit_code == 0, result.output or result.exception


def run_study(folder, command, model, **settings):
    """Run the command into `folder/run`, and return the path of its data."""
    write_cohort, of_model = MODELS[model]
    cohort = write_cohort(folder, REHEARSAL)
    config = {"executor": "inline", "figures": False} | cohort | DESIGNS[command] | of_model | settings
    (folder / "config.yaml").write_text(json.dumps(config, default=str))
    succeed(command, "--config", folder / "config.yaml", "--out", folder / "run")
    return cohort["data"]


def predict(folder, data):
    succeed("predict", folder / "run", "--data", data, "--out", folder / "predicted.csv", "--allow-seen")
    return pd.read_csv(folder / "predicted.csv")


@pytest.mark.parametrize("model", MODELS)
def test_cv_and_predict_run_on_the_gpu(tmp_path, model):
    predicted = predict(tmp_path, run_study(tmp_path, "cv", model))
    assert predicted["patient"].nunique() == REHEARSAL.patients
    assert predicted["probability"].between(0, 1).all()


@pytest.mark.parametrize("model", MODELS)
def test_predict_repeats_a_fixed_splits_probabilities_on_the_gpu(tmp_path, model):
    predicted = predict(tmp_path, run_study(tmp_path, "fixed-split", model))
    held_out = pd.read_csv(tmp_path / "run/report/patients.csv")
    both = held_out.merge(predicted, on=["patient", "backbone", "method"])
    assert len(both) == len(held_out) > 0
    np.testing.assert_allclose(both["probability_y"], both["probability_x"], atol=1e-3)


def test_use_of_the_gpu_is_seen_below_an_earlier_peak_and_its_lack_is_a_failure():
    earlier = torch.zeros(1_000_000, device="cuda")
    with using_the_gpu("a small step"):
        del earlier
        torch.zeros(10, device="cuda")
    with pytest.raises(AssertionError, match="did not use the GPU"), using_the_gpu("a step on the CPU"):
        torch.zeros(10)
