import sys
from pathlib import Path

import pytest

import cvrunner
from cvrunner.report.tracking import MLflow
from tests.studies import TINY, Transcript, fit_facts, run_tiny, wait_until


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
    with pytest.raises(cvrunner.InputError, match=r"install '.\[mlflow\]'"):
        run_tiny(cohort, tmp_path, track="mlflow")


def test_curves_arrive_as_epochs_finish_and_a_resumed_run_repeats_none(cohort, tmp_path, monkeypatch):
    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    title, store = "test_resnet-repeat-0-member-0.0", f"sqlite:///{tmp_path}/mlflow.db"

    def epochs_sent():
        events = EventAccumulator(str(tmp_path / "tensorboard" / title)).Reload().Scalars("train_loss")
        runs = (client := MlflowClient(store)).search_runs(client.get_experiment_by_name("cvrunner").experiment_id)
        (fit,) = (run.info for run in runs if run.info.run_name == title)
        in_mlflow = sorted(point.step for point in client.get_metric_history(fit.run_id, "train_loss"))
        return [event.step for event in events], in_mlflow, [run.info.status for run in runs]

    def stop_once_seen(task):
        if task.epoch == 2:
            wait_until(lambda: sent.count(title) == 2)
            assert epochs_sent() == ([1, 2], [1, 2], ["RUNNING"] * 2)
            raise KeyboardInterrupt

    sent, send = [], MLflow.send
    monkeypatch.setattr(MLflow, "send", lambda self, name, points: send(self, name, points) or sent.append(name))
    settings = {"track": ["tensorboard", "mlflow"], "epochs": 3}
    with pytest.raises(KeyboardInterrupt):
        run_tiny(cohort, tmp_path, "fixed-split", Transcript(stop_once_seen), **settings)
    assert epochs_sent()[2] == ["KILLED"] * 2
    run_tiny(cohort, tmp_path, "fixed-split", **settings)
    assert epochs_sent() == ([1, 2, 3], [1, 2, 3], ["FINISHED"] * 2)


def test_a_study_without_a_report_still_sends_its_metrics(cohort, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = cvrunner.fixed_split(cohort, tmp_path, frozen=True, track="tensorboard", **TINY)
    (sent,) = EventAccumulator(str(tmp_path / "tensorboard/metrics")).Reload().Scalars("brier/test_resnet/mean")
    assert sent.value == pytest.approx(run.metrics.query("method == 'mean' and metric == 'brier'")["estimate"].item())
    assert run.report is None


def test_a_tracker_that_fails_stops_no_fit(cohort, tmp_path):
    progress = Transcript()
    with pytest.raises(cvrunner.RunError, match=r"The results are in .* but MLflow failed"):
        run_tiny(
            cohort, tmp_path, "fixed-split", progress, track="mlflow", mlflow_uri="nonsense://nowhere", report=True
        )
    assert (tmp_path / "report/report.html").exists()
