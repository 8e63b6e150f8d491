"""Whole runs on the product's own private Ray, beside the same runs without it."""

import ipaddress
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import psutil
import pytest

import cvrunner
from cvrunner.cluster.ray_connection import ray_session
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import RunError
from cvrunner.core.progress import TaskState
from cvrunner.models.profiling import Footprint
from tests import users_models
from tests.outcomes import CONTINUOUS, SMALL, outcome_table, with_bags
from tests.studies import (
    OPTUNA,
    SEARCH,
    Transcript,
    fit_facts,
    fix_two_folds,
    invoke,
    patients_csv,
    run_tiny,
    trials_of,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def private_ray():
    """One for all of these runs, so that its workers stay warm."""
    with ray_session(None):
        yield


def run_on_ray(*arguments, **settings):
    return run_tiny(*arguments, executor="ray", **settings)


@pytest.fixture(scope="module")
def on_ray(cohort, tmp_path_factory, private_ray):
    out = tmp_path_factory.mktemp("on_ray")
    run_on_ray(cohort, out, report=True)
    return out


def test_the_private_ray_listens_on_loopback_alone(on_ray):
    sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections("inet")]
    addresses = [ipaddress.ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end]
    assert any(each.status == "LISTEN" for each in sockets)
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    head = next(child for child in psutil.Process().children() if child.name() == "gcs_server")
    assert head.environ()["http_proxy"] == "http://127.0.0.1:9"


def test_one_fit_at_a_time_gives_the_same_patients(cohort, original, tmp_path):
    run_on_ray(cohort, tmp_path, max_concurrent_fits=1)
    assert patients_csv(tmp_path) == patients_csv(original)
    spans = sorted((fit["started"], fit["ended"]) for fit in fit_facts(tmp_path).values())
    assert (np.diff(np.ravel(spans)) > 0).all()


@pytest.mark.parametrize("executor", ["ray", "inline"])
def test_the_longest_fits_start_first(cohort, tmp_path, executor):
    settings = {"backbones": ["test_resnet", "resnet18"], "max_concurrent_fits": 1, "epochs": 1, "executor": executor}
    run_tiny(cohort, tmp_path, "fixed-split", **settings)
    order = sorted(fit_facts(tmp_path).values(), key=lambda fit: fit["started"])
    assert [fit["backbone"] for fit in order] == ["resnet18", "test_resnet"]


@pytest.mark.parametrize("executor", ["ray", "inline"])
def test_a_failing_fit_stops_no_other_and_no_result_is_reported(cohort, tmp_path, executor):
    import timm
    from safetensors.torch import save_file

    state = timm.create_model("test_resnet").state_dict()
    state["bn1.weight"][0] = float("nan")
    save_file(state, tmp_path / "broken.safetensors")
    backbones = ["--backbone", "test_resnet", "--backbone", f"test_resnet={tmp_path}/broken.safetensors"]
    flags = ["--no-pretrained", "--image-size", 32, "--epochs", 1, "--executor", executor, "--out", tmp_path / "run"]
    result = invoke("fixed-split", "--data", cohort, *backbones, *flags)

    assert result.exit_code == 1
    assert "test_resnet=broken repeat 0 member 0.0: The training loss of epoch 1 is not finite" in result.stderr
    assert [fit["backbone"] for fit in fit_facts(tmp_path / "run").values()] == ["test_resnet"]
    assert not (tmp_path / "run/report").exists()
    assert "is not complete" in invoke("report", tmp_path / "run").stderr
    assert "failed: test_resnet=broken" in invoke("status", tmp_path / "run").output


def test_lost_workers_are_retried_a_bounded_number_of_times(cohort, tmp_path):
    def kill_at_first_epoch(task):
        if task.kind == "fit" and task.state == "running" and task.epoch == 1:
            for child in psutil.Process().children(recursive=True):
                if child.status() != "zombie" and child.cmdline()[0].strip() == f"ray::{progress.worked('fit')[0]}":
                    child.send_signal(signal.SIGKILL)
            task.epoch = 0

    progress = Transcript(kill_at_first_epoch)
    with pytest.raises(RunError, match="gave up after 2 attempts: its worker or node was lost"):
        run_on_ray(cohort, tmp_path, "fixed-split", progress, retries=1, epochs=10_000, schedule="cosine")


@pytest.mark.parametrize(("search", "last"), [(SEARCH, "to epoch 2"), (OPTUNA, "trial 2 to epoch 1")])
def test_an_interrupted_search_resumes_and_ends_alike_on_more_workers(cohort, tmp_path, monkeypatch, search, last):
    def interrupt(task):
        if task.state == "done" and task.title.endswith(last):
            raise KeyboardInterrupt

    fix_two_folds(cohort, monkeypatch)
    run_tiny(cohort, searched := tmp_path / "unbroken", **search)
    with pytest.raises(KeyboardInterrupt):
        run_on_ray(cohort, out := tmp_path / "broken", progress=(first := Transcript(interrupt)), **search)
    done = {name for name in first.worked("rung") if first.tasks[name].state == "done"}
    assert done and not done & set(run_on_ray(cohort, out, **search).worked("rung"))
    pd.testing.assert_frame_equal(trials_of(out), trials_of(searched))
    assert patients_csv(out) == patients_csv(searched)


def test_ray_and_inline_write_the_same_run_folder(on_ray, original):
    def files(out):
        # These say where and when the work was done.
        circumstances = ("run.json", "status.json", "fit.json", "seal.json", "report.html", ".cvrunner-files")
        circumstances += ("report.json",)  # It holds a hash of report.html.
        paths = (path for path in out.rglob("*") if path.is_file())
        return {path.relative_to(out): path.name in circumstances or path.read_bytes() for path in paths}

    assert files(on_ray) == files(original)
    assert os.getpid() not in {fit["pid"] for fit in fit_facts(on_ray).values()}


@pytest.mark.parametrize(("first", "second"), [("ray", "inline"), ("inline", "ray")])
def test_a_run_begun_under_one_executor_resumes_under_the_other(cohort, original, tmp_path, first, second):
    def interrupt(task):
        if len(fit_facts(tmp_path)) >= 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tiny(cohort, tmp_path, progress=Transcript(interrupt), executor=first)
    done = fit_facts(tmp_path)
    assert 0 < len(run_tiny(cohort, tmp_path, executor=second).worked("fit")) == 6 - len(done)
    assert done.items() <= fit_facts(tmp_path).items()
    assert patients_csv(tmp_path) == patients_csv(original)


def test_a_rule_reaches_a_worker_that_cannot_import_it(cohort, tmp_path, monkeypatch):
    code = "import cvrunner\nclass Half(cvrunner.Rule):\n    name = 'half'\n"
    code += "    def score(self, images, fitted): return images.probability.mean() / 2"
    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    exec(code, vars(module))
    run_on_ray(cohort, tmp_path, frozen=True, methods=[module.Half()])
    scores = cvrunner.load_run(tmp_path).patients.pivot(index="patient", columns="method", values="probability")
    np.testing.assert_allclose(scores["half"], scores["mean"] / 2)


def test_after_running_out_of_memory_tasks_go_on_with_fewer_at_once(on_ray, tmp_path):
    """The error is the one that Ray's memory monitor gives, raised by the task: real pressure would hit other tests."""
    from ray.exceptions import OutOfMemoryError

    from cvrunner.cluster.ray_executor import ExecutorOptions, ray_executor

    def work(name, node):
        while not (tmp_path / "killed").exists():
            if name == "a" and (tmp_path / "both run").exists():
                (tmp_path / "killed").touch()
                raise OutOfMemoryError("killed")
            time.sleep(0.05)
        time.sleep(1 if name == "b" else 0.2)
        yield name

    def note(task):
        if [each.status.state for each in tasks[:2]] == ["running"] * 2:
            (tmp_path / "both run").touch()

    spans, progress = {}, Transcript(note)
    tasks = [
        Task(name, TaskState(name, "fit"), Request(), lambda name=name: partial(work, name), spans.__setitem__)
        for name in "abcd"
    ]
    with ray_executor(tmp_path, ExecutorOptions(False, None, 0, 60), progress, lambda: None) as executor:
        executor.run(tasks)
    assert [task.status.state for task in tasks] == ["done"] * 4
    assert progress.lines == ["Trying a again, with fewer at once: it ran out of memory."]
    assert (np.diff(np.ravel(sorted((spans[name]["started"], spans[name]["ended"]) for name in "acd"))) > 0).all()


def test_fits_that_memory_cannot_hold_together_run_one_after_another(cohort, original, tmp_path, monkeypatch):
    import ray

    too_large = Footprint(0.6 * ray.cluster_resources()["memory"])
    monkeypatch.setattr("cvrunner.engine.resources.allocation.Allocation._largest_footprint", lambda *_: too_large)
    assert any("so 1 can run at once" in line for line in run_on_ray(cohort, tmp_path).lines)
    assert patients_csv(tmp_path) == patients_csv(original)
    spans = sorted((fit["started"], fit["ended"]) for fit in fit_facts(tmp_path).values())
    assert (np.diff(np.ravel(spans)) > 0).all()


@pytest.mark.slow
def test_a_benchmark_of_a_users_model_that_no_worker_can_import_equals_an_inline_one(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(Path(users_models.__file__).read_text())
    monkeypatch.syspath_prepend(tmp_path)
    arms = [{"name": "mine", "learner": __import__("only_here").Deep, "model_arguments": {"hidden": 4}, "epochs": 2}]
    arms += [{"name": "joint", "joint": True, "epochs": 2}, {"name": "probe", "learner": "probe"}]
    settings = with_bags(outcome_table(), tmp_path) | SMALL | {"arms": arms, "targets": ["dead", CONTINUOUS]}
    inline = cvrunner.cross_validate(out=tmp_path / "inline", **settings)
    on_ray = cvrunner.cross_validate(out=tmp_path / "ray", **settings | {"executor": "ray", "report": True})
    pd.testing.assert_frame_equal(on_ray.leaderboard, inline.leaderboard)
    assert on_ray["size"].report.exists()
