import sys
from pathlib import Path

import pytest

import cvrunner
from tests.studies import fit_facts, run_tiny


def losses_and_brier(fixed):
    fit = next(fit for fit in fit_facts(fixed.path).values() if fit["backbone"] == "test_resnet")
    brier = fixed.metrics.query("backbone == 'pair' and method == 'stack' and metric == 'brier'")["estimate"].item()
    return pytest.approx([epoch["train_loss"] for epoch in fit["history"]]), pytest.approx(brier)


def test_tensorboard_reads_back_the_curves_and_the_metrics(fixed):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def values(run, tag):
        return [event.value for event in EventAccumulator(str(fixed.path / "tensorboard" / run)).Reload().Scalars(tag)]

    read = values("test_resnet-repeat-0-member-0.0", "train_loss"), *values("metrics", "brier/pair/stack")
    assert read == losses_and_brier(fixed)


def test_mlflow_reads_back_the_curves_and_the_metrics(fixed):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{fixed.path}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs(client.get_experiment_by_name("cvrunner").experiment_id)
    }
    curve = client.get_metric_history(runs["test_resnet-repeat-0-member-0.0"].info.run_id, "train_loss")
    parent = runs[fixed.path.name].data
    assert ([point.value for point in curve], parent.metrics["brier/pair/stack"]) == losses_and_brier(fixed)
    assert (len(runs), parent.params["epochs"]) == (3, "2")
    assert not Path("mlruns").exists()


def test_a_missing_tracker_is_refused_before_training(cohort, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(cvrunner.InputError, match=r"\[mlflow\] extra"):
        run_tiny(cohort, tmp_path, track="mlflow")
