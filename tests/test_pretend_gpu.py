"""The pretend GPU catches the faults that a real one would, so that passing under it means something."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cvrunner
from tests.pretend_gpu import is_installed

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not is_installed(), reason="the pretend GPU is not installed")]

TINY = {"backbones": ["test_resnet"], "pretrained": False, "image_size": 32, "epochs": 1, "figures": False}


@pytest.fixture
def on_gpu():
    return torch.ones(3, device="cuda")


def test_a_tensor_reports_cuda_and_computes_its_gradient(on_gpu):
    (on_gpu.requires_grad_() ** 2).sum().backward()
    assert (str(on_gpu.grad.device), on_gpu.grad.tolist()) == ("cuda:0", [2, 2, 2])


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda on_gpu: on_gpu + torch.ones(3), id="sum"),
        pytest.param(lambda on_gpu: torch.cat([on_gpu, torch.ones(3)]), id="list"),
        pytest.param(lambda on_gpu: torch.nn.Linear(3, 1)(on_gpu), id="network"),
        pytest.param(lambda on_gpu: torch.zeros(()).add_(on_gpu.sum()), id="running total"),
        pytest.param(lambda on_gpu: torch.ones(3)[on_gpu.long()], id="indices"),
    ],
)
def test_a_mix_of_devices_is_refused(on_gpu, fault):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        fault(on_gpu)


def test_the_mixes_that_cuda_allows_are_allowed(on_gpu):
    assert (on_gpu * torch.tensor(2.0))[torch.tensor([0, 1])].tolist() == [2, 2]


def test_a_study_fails_on_a_planted_mix_of_devices(cohort, tmp_path, monkeypatch):
    """The fault is a network that is never moved. tests/test_gpu_commands.py runs such a study without it."""
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, *_, **__: module)
    with pytest.raises(cvrunner.RunError, match="Expected all tensors to be on the same device"):
        cvrunner.fixed_split(cohort, tmp_path, executor="inline", quiet=True, **TINY)


def test_numpy_cannot_read_the_gpus_memory(on_gpu):
    with pytest.raises((TypeError, RuntimeError), match="numpy"):
        on_gpu.numpy()


def test_a_generator_of_the_cpu_is_refused(on_gpu):
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        on_gpu.normal_(generator=torch.Generator())


@pytest.mark.parametrize(
    "wait",
    [
        pytest.param(lambda on_gpu: on_gpu.sum().item(), id="item"),
        pytest.param(lambda on_gpu: on_gpu[on_gpu > 0], id="mask"),
        pytest.param(lambda on_gpu: on_gpu.cpu(), id="copy to the host"),
        pytest.param(lambda on_gpu: torch.ones(3).to(on_gpu.device), id="blocking copy from the host"),
    ],
)
def test_waiting_for_the_gpu_is_an_error_only_in_the_debug_mode(on_gpu, wait):
    wait(on_gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="called a synchronizing CUDA operation"):
            wait(on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_pinned_buffer_may_be_reused_only_after_its_copy_has_ended():
    buffer = torch.full((3,), torch.nan, pin_memory=True)
    buffer.to("cuda", non_blocking=True)
    torch.cuda.synchronize()
    buffer.zero_()
    copied = buffer.to("cuda", non_blocking=True)
    buffer.add_(1)
    with pytest.raises(RuntimeError, match="A pinned buffer was overwritten"):
        copied.cpu()


def test_a_non_blocking_copy_to_the_host_is_refused(on_gpu):
    with pytest.raises(RuntimeError, match="may be read before it ends"):
        on_gpu.to("cpu", non_blocking=True)


def test_any_command_runs_on_it():
    command = [sys.executable, "-m", "tests.pretend_gpu", "doctor", "--executor", "inline"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Pretend GPU" in finished.stdout
    assert re.search(r"The pretend GPU ran [1-9][\d,]* operations", finished.stderr)
