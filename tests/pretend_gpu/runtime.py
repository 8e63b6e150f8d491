"""The answers that `torch.cuda` gives about the pretend GPU."""

import ctypes
import os

import torch

from tests.pretend_gpu.tensors import PretendGpuMode, gpu

NAME = "Pretend GPU"
# 7.5, for example, makes `precision: auto` choose fp16.
CAPABILITY = tuple(map(int, os.environ.get("PRETEND_GPU_CAPABILITY", "9.0").split(".")))
CONSTANT_ANSWERS = {
    "_lazy_init": None,
    "current_device": 0,
    "device_count": 1,
    "empty_cache": None,
    "get_device_capability": CAPABILITY,
    "get_device_name": NAME,
    "get_rng_state": torch.zeros(1),
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "is_initialized": True,
    "manual_seed_all": None,
    "set_device": None,
    "set_rng_state": None,
}
# torch's device guard that does nothing claims this many GPUs, and autograd must count the same.
GPUS_OF_THE_GUARD = 8


def patch_torch(driver):
    """Make torch see one GPU, and send every later operation of this thread through the pretend GPU's rules."""
    if not torch.version.cuda:
        raise RuntimeError(f"The pretend GPU needs a CUDA build of torch, which {torch.__version__} is not.")
    torch._C._ensureCUDADeviceGuardSet()  # This guard does nothing; FakeTensorMode uses it too.
    ctypes.c_byte.in_dll(driver, "gpu_count").value = GPUS_OF_THE_GUARD
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) then copies where the mode sees it.
    torch.autograd.set_multithreading_enabled(False)  # The mode belongs to one thread.
    torch.__future__.set_swap_module_params_on_conversion(True)  # Module.to then keeps each parameter's identity.
    torch.accelerator.is_available = lambda: False  # Otherwise the optimiser asks for a stream.
    torch.Tensor.pin_memory = lambda tensor: gpu.pin(tensor.clone())
    _patch_cuda_module()
    _disable_cuda_kernels()
    PretendGpuMode().__enter__()


def _patch_cuda_module():
    for name, answer in CONSTANT_ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.memory_allocated = lambda *_: gpu.allocated
    torch.cuda.max_memory_allocated = torch.cuda.max_memory_reserved = lambda *_: gpu.peak
    torch.cuda.reset_peak_memory_stats = lambda *_: setattr(gpu, "peak", gpu.allocated)
    torch.cuda.memory_stats = lambda *_: {"allocated_bytes.all.allocated": gpu.ever_allocated}
    torch.cuda.mem_get_info = lambda *_: (gpu.capacity - gpu.allocated, gpu.capacity)
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(gpu, "forbids_synchronising", mode == "error")
    torch.cuda.synchronize = lambda *_: gpu.finish_copies()


def _disable_cuda_kernels():
    """Turn off what has no counterpart on a CPU: cuDNN, fused attention, and compiling with its CUDA graphs."""
    torch.backends.cudnn.enabled = False
    for kernel in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kernel}_sdp")(False)
    torch.compile = _uncompiled


def _uncompiled(function=None, **_):
    return _uncompiled if function is None else function
