import pytest
import torch
from accelerate import Accelerator

from cvrunner.core.errors import GpuOutOfMemory
from cvrunner.models.accelerate_private import own_accelerate_state
from cvrunner.models.device import accelerated


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA driver error: out of memory"),
    ],
)
def test_running_out_of_gpu_memory_says_what_to_change(error):
    with pytest.raises(GpuOutOfMemory, match=r"Lower --batch-size"), accelerated(False, "fp32"):
        raise error


def test_another_error_of_cuda_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(torch.AcceleratorError), accelerated(False, "fp32"):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def test_fp32_is_not_tf32_and_the_callers_choice_is_kept():
    with accelerated(False, "fp32"):
        assert not torch.backends.cudnn.allow_tf32 and torch.backends.cudnn.conv.fp32_precision != "tf32"
    assert torch.backends.cudnn.allow_tf32


def test_a_fit_under_srun_is_still_one_process(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    with accelerated(False, "fp32") as accelerator:
        assert (accelerator.distributed_type, accelerator.num_processes) == ("NO", 1)


def test_a_fit_leaves_the_callers_own_accelerator_as_it_was():
    with own_accelerate_state():  # so that this test's does not outlive it
        callers = Accelerator(cpu=True, mixed_precision="bf16")
        with accelerated(False, "fp32") as ours:
            assert ours.mixed_precision == "no"
        assert callers.mixed_precision == "bf16"
