"""These are the parts of `make gpu-check` that would otherwise break unseen until someone has a GPU."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu_check.steps import Steps
from benchmarks.gpu_check.wheels import check_size
from benchmarks.training.job import make_job
from benchmarks.training.ours import measure

# All that the check imports, and then all its studies, since some packages are imported only on first use. The
# figures and refits would take most of the time, so their modules are imported and not run.
NEEDS_OF_THE_CHECK = """
import sys
from dataclasses import replace
from pathlib import Path

import benchmarks.gpu_check.__main__
import benchmarks.gpu_check.speed
import cvrunner.cli
import tests.conftest
import tests.models.test_gpu
import tests.models.test_speed_ups
from benchmarks.gpu_check.studies import STUDIES, check

for name, study in STUDIES.items():
    quick = replace(study, settings=study.settings | {"figures": False, "refits": False}, cached=False)
    check(name, quick, Path(sys.argv[1]) / name)
"""


def test_a_step_that_fails_or_hangs_is_recorded_and_keeps_what_it_printed():
    steps = Steps(time.monotonic() + 600, 600)
    assert steps.run("good", "-c", "print('a row')") == steps.run("bad", "-c", "print('a row'); 1 / 0") == ["a row"]
    steps.longest_step = 0.1
    steps.run("hung", "-c", "import time; time.sleep(600)")
    steps.deadline = 0
    steps.run("late", "-c", "")
    assert [failure.split()[:3] for failure in steps.failures] == [
        ["**bad**", "failed", "with"],
        ["**hung**", "was", "stopped"],
        ["**late**", "did", "not"],
    ]
    assert "ZeroDivisionError" in steps.failures[0]


def test_the_training_benchmark_runs_its_fits_without_ray(cohort):
    measured = measure(make_job(cohort, "test_resnet", False, 2, 1, 12), ["images_on_gpu"], "inline")
    assert [len(history) for history in measured.histories] == [1, 1]


def run_on_a_pytorch_image(folder, script):
    (folder / "script.py").write_text(script)
    command = [sys.executable, "-m", "tests.pytorch_image", "script", folder]
    paths = os.pathsep.join([str(folder), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_check_needs_only_a_typical_pytorch_image_and_the_carried_wheels(tmp_path):
    finished = run_on_a_pytorch_image(tmp_path, NEEDS_OF_THE_CHECK)
    assert finished.returncode == 0, finished.stderr
    assert "| mil | `predict` |" in finished.stdout


@pytest.mark.parametrize(
    "statement",
    [
        "import ray",
        "import importlib; importlib.import_module('imagecodecs')",
        "import sympy",  # torch requires it, which gives the project no right to it.
    ],
)
def test_any_other_package_is_missing_from_that_image(tmp_path, statement):
    assert "ModuleNotFoundError" in run_on_a_pytorch_image(tmp_path, statement).stderr


def test_wheels_of_50_megabytes_are_too_large_to_carry(tmp_path):
    (tmp_path / "small.whl").touch()
    (tmp_path / "large.whl").touch()
    os.truncate(tmp_path / "large.whl", 49_000_000)
    check_size(tmp_path)
    os.truncate(tmp_path / "small.whl", 1_000_000)
    with pytest.raises(SystemExit, match=r"take 50\.0 MB, and must stay under 50\. The largest is large\.whl"):
        check_size(tmp_path)
