"""Studies without Ray. test_local_ray.py holds them to Ray's results."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from cvrunner.core.errors import InputError, RunError
from tests.studies import OPTUNA, SEARCH, TINY, Transcript, fit_facts, run_tiny


@pytest.mark.slow
def test_only_a_search_imports_ray_and_it_starts_none(cohort, tmp_path):
    script = f"""
import sys, cvrunner, psutil
def study(settings):
    run = cvrunner.fixed_split(*sys.argv[1:], **{TINY} | settings)
    cvrunner.predict(run, sys.argv[1], allow_seen=True)
study({{}})
study({{"frozen": True}})
imported, connections = "ray" in sys.modules, []
sys.addaudithook(lambda event, arguments: event == "socket.connect" and connections.append(arguments))
study({SEARCH | {"epochs": 2}})
study({OPTUNA | {"epochs": 2}})
children = [child.name() for child in psutil.Process().children(recursive=True)]
started = sys.modules["ray"].is_initialized() or bool({{"raylet", "gcs_server"}} & set(children))
print(imported, "ray.tune" in sys.modules, started, connections)
"""
    output = subprocess.check_output([sys.executable, "-c", script, cohort, tmp_path], text=True)
    assert output.splitlines()[-1] == "False True False []"


def test_without_ray_the_default_executor_points_to_this_one(cohort, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"Ray is not installed.* --executor inline"):
        run_tiny(cohort, tmp_path, executor="ray")


def test_a_notebook_keeps_its_threads_and_its_random_numbers(cohort, tmp_path):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return torch.get_num_threads(), generators

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = state()
        run_tiny(cohort, tmp_path, "fixed-split", methods=["attention"])
        assert state() == before
    finally:
        torch.set_num_threads(threads)
    assert [fit["pid"] for fit in fit_facts(tmp_path).values()] == [os.getpid()]


def test_a_fault_in_a_task_shows_its_traceback(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("cvrunner.engine.worker.run_fold", lambda fold: 1 / 0)
    with pytest.raises(RunError, match="aggregators of repeat 0 fold 0: ZeroDivisionError"):
        run_tiny(cohort, tmp_path, "fixed-split", progress := Transcript(), frozen=True)
    assert any(line.startswith("Traceback") and "yield run_fold(" in line for line in progress.lines)
