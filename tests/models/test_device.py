import pytest
import torch
from accelerate import Accelerator

from cvrunner.core.errors import TaskError
from cvrunner.models.accelerate_private import own_accelerate_state
from cvrunner.models.device import accelerated


def test_running_out_of_gpu_memory_says_what_to_change():
    with pytest.raises(TaskError, match=r"Lower --batch-size"), accelerated(False, "fp32"):
        raise torch.OutOfMemoryError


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
