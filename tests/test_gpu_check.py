"""The parts of `make gpu-check` that would otherwise break unseen until someone has a card."""

import time

from benchmarks.gpu_check.steps import Steps
from benchmarks.training.job import make_job
from benchmarks.training.ours import measure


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
