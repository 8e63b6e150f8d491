"""There may be no GPU, so the driver and CUDA's answers are stand-ins. The warnings about a wheel are torch's own."""

import re

import pytest
import torch

from cvrunner.core.errors import GpuOutOfMemory
from cvrunner.core.gpus import Gpu, gpu_fault, installed_gpus, unused_gpu_warning
from tests.cluster.drivers import OLD_DRIVER, as_on_a_mac, stand_in_driver

CU126, CU130 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"], ["sm_75", "sm_80", "sm_90", "sm_120"]
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a torch that cannot start CUDA")


@pytest.fixture(autouse=True)
def asked_anew():
    gpu_fault.cache_clear()
    yield
    gpu_fault.cache_clear()


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    def plug_in(name, capability, architectures, error):
        """CUDA starts on this GPU, and its first kernel fails with `error`, if there is one."""

        def first_tensor(size, device):
            assert device == "cuda"
            torch.cuda._check_capability()  # as torch does when CUDA starts
            if error:
                raise RuntimeError(f"{error}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
            return torch.zeros(size)

        monkeypatch.setenv("PATH", stand_in_driver(tmp_path, "echo 'Another GPU, 580.65, 8.0'"))
        answers = {"is_available": True, "is_initialized": True, "device_count": 1, "get_device_name": name}
        for question, answer in (
            answers | {"get_device_capability": capability, "get_arch_list": architectures}
        ).items():
            monkeypatch.setattr(torch.cuda, question, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", "12.6" if architectures == CU126 else "13.0")
        monkeypatch.setattr(torch, "ones", first_tensor)

    return plug_in


@pytest.mark.parametrize(
    ("name", "capability", "wheel", "suits", "does_not"),
    [("RTX 5090", (12, 0), CU126, "cu130", "cu126"), ("V100", (7, 0), CU130, "cu126", "cu130")],
)
def test_a_gpu_too_new_or_too_old_for_the_wheel_is_a_fault(plug_in, name, capability, wheel, suits, does_not):
    plug_in(name, capability, wheel, NO_KERNEL)
    assert f"cannot use the {name} under driver 580.65: {NO_KERNEL}. Install one of these" in gpu_fault()
    suggested = re.findall(r"pip install torch==\S+ --index-url \S+/(cu\d+)", gpu_fault())
    assert suits in suggested and does_not not in suggested


@pytest.mark.parametrize(("capability", "wheel"), [((8, 9), CU126), ((12, 0), [*CU126, "compute_90"])])
def test_a_gpu_that_runs_the_kernel_passes_although_the_wheel_does_not_list_it(plug_in, capability, wheel):
    plug_in("GPU", capability, wheel, None)
    assert (gpu_fault(), unused_gpu_warning()) == ("", "")


def test_a_full_gpu_is_no_fault_of_the_wheel_and_is_tried_again(plug_in):
    plug_in("L4", (8, 9), CU130, "CUDA error: out of memory")
    with pytest.raises(GpuOutOfMemory):
        gpu_fault()
    plug_in("L4", (8, 9), CU130, None)
    assert gpu_fault() == ""


@without_a_gpu
def test_a_gpu_that_torch_cannot_start_is_a_fault_in_torchs_words_and_never_left_unused_in_silence(
    tmp_path, monkeypatch
):
    with pytest.raises((RuntimeError, AssertionError)) as torchs:
        torch.cuda.init()
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, OLD_DRIVER))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert f"NVIDIA A100 under driver 550.54.15: {str(torchs.value)[:30]}" in gpu_fault()
    assert unused_gpu_warning() == f"Warning: this runs on the CPU. {gpu_fault()}"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert unused_gpu_warning() == ""


@without_a_gpu
def test_only_a_machine_that_has_a_gpu_is_warned(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    as_on_a_mac(monkeypatch, has_gpu=False)
    assert (gpu_fault(), unused_gpu_warning()) == ("", "")
    as_on_a_mac(monkeypatch)
    assert "runs on the CPU. This Mac's GPU is not used" in unused_gpu_warning()


def test_the_gpus_are_asked_of_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, "echo 'Tesla V100-SXM2-16GB, 550.54.15, 7.0'"))
    assert installed_gpus() == [Gpu("Tesla V100-SXM2-16GB", "550.54.15", 7.0)]
    stand_in_driver(tmp_path, "case $1 in *compute_cap) exit 2;; esac; echo 'Tesla T4, 470.82'")
    assert installed_gpus() == [Gpu("Tesla T4", "470.82", 0)]
    stand_in_driver(tmp_path, "echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(OSError, match="version mismatch"):
        installed_gpus()
