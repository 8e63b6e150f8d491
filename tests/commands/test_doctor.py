from dataclasses import replace

import pytest

from cvrunner.cluster.node_info import node_info
from cvrunner.commands.doctor import node_checks
from cvrunner.core.gpus import Gpu, gpu_fault
from tests.cluster.drivers import OLD_DRIVER, as_on_a_mac, stand_in_driver
from tests.studies import invoke, run_tiny

HERE = {"python": "3.11.7", "torch": "2.14.1+cu130", "timm": "1.0.32", "pillow": "13.0.0"}
STEP = {"device": "L4 (GPU 0)", "precision": "bf16", "loss": 0.7, "gpu": "L4"}


@pytest.mark.parametrize(
    ("changes", "step", "expected"),
    [
        ({}, STEP, {}),
        ({"versions": HERE | {"torch": "2.14.1+cu126"}}, STEP, {}),
        ({"versions": HERE | {"torch": "2.13.0"}}, STEP, {"versions": "fault"}),
        ({"versions": HERE | {"pillow": "12.0.0"}}, STEP, {"versions": "warning"}),
        (
            {"versions": {"python": "3.11.7"}},
            ModuleNotFoundError("torch"),
            {"versions": "fault", "training step": "fault"},
        ),
        ({"memory": 4e9, "scratch_free": 1e8}, STEP, {"memory": "warning", "scratch disk": "fault"}),
        ({"scratch_error": "Read-only file system"}, STEP, {"scratch disk": "fault"}),
        ({}, TimeoutError(), {"training step": "warning"}),
        ({"gpus": []}, STEP | {"gpu": None}, {"training step": "fault"}),
    ],
)
def test_each_finding_is_judged_and_comes_with_advice(changes, step, expected):
    healthy = {"versions": HERE, "gpus": [Gpu("L4", "580.65", 8.9)], "memory": 30e9, "scratch_free": 1e11}
    checks = list(node_checks(replace(node_info(), **healthy | changes), [step], {"CPU": 8, "GPU": 1}, HERE))
    assert {check.name: check.state for check in checks if check.state != "ok"} == expected
    assert all(check.advice for check in checks if check.state != "ok")


def test_this_machine_passes_and_an_unwritable_run_folder_does_not(tmp_path):
    result = invoke("doctor", "--executor", "inline", "--out", tmp_path / "new/run")
    assert (result.exit_code, "loss 0." in result.output, "by flock" in result.output) == (0, True, True)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    result = invoke("doctor", "--executor", "inline", "--out", tmp_path / "file/run")
    assert (result.exit_code, "Fault, writing (run folder): Choose an --out" in result.output) == (1, True)


@pytest.fixture
def under_an_old_driver(tmp_path, monkeypatch):
    """torch counts such a GPU, but cannot start CUDA on it."""
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, OLD_DRIVER))
    for name, value in (("device_count", 1), ("is_available", False)):
        monkeypatch.setattr(f"torch.cuda.{name}", lambda value=value: value)
    gpu_fault.cache_clear()
    yield
    gpu_fault.cache_clear()


def test_a_fit_that_holds_a_gpu_never_trains_on_the_cpu_instead(cohort, tmp_path, under_an_old_driver):
    message = r"cannot use the NVIDIA A100 under driver 550\.54\.15: .+ Choose a wheel"
    with pytest.raises(RuntimeError, match=message):
        run_tiny(cohort, tmp_path / "run")
    assert not (tmp_path / "run/fits").exists()
    result = invoke("doctor", "--executor", "inline", "--out", tmp_path)
    assert (result.exit_code, "Choose a wheel" in " ".join(result.output.split())) == (1, True)


@pytest.mark.slow
def test_a_mac_is_told_that_it_runs_on_its_cpu_unless_that_was_asked_for(cohort, tmp_path, monkeypatch):
    def warnings(name, **settings):
        lines = run_tiny(cohort, tmp_path / name, "fixed-split", frozen=True, **settings).lines
        return [line for line in lines if "runs on the CPU" in line]

    as_on_a_mac(monkeypatch)
    assert ["This Mac's GPU is not used" in line for line in warnings("default")] == [True]
    assert warnings("asked", gpus_per_fit=0) == []
    checks = node_checks(info := node_info(), [STEP | {"gpu": None}], {"CPU": 8}, info.versions)
    assert [(each.state, "This Mac's GPU" in each.advice) for each in checks if each.name == "GPU"] == [
        ("warning", True)
    ]
