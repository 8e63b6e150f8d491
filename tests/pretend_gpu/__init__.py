"""A pretend GPU, whose tensors report `cuda:0` and obey CUDA's rules while they compute on the CPU.

    python -m pytest -p tests.pretend_gpu tests/models/test_gpu.py
    python -m tests.pretend_gpu cv --data DATA --executor inline

torch's own CUDA autocast, gradient scaler, fused Adam and autograd checks all apply. It shows nothing of speed, memory
or compiling. It needs Linux, a C compiler and a CUDA build of torch, but no driver. It exists only in the thread that
installs it, so Ray's workers do not have it.

It catches an operation on two devices, `.numpy()` on the GPU, a wait under `set_sync_debug_mode("error")`, a pinned
buffer that changes before its copy has ended, and a non-blocking copy to the host. `PRETEND_GPU_CAPABILITY=7.5` makes
it an older GPU, on which `precision: auto` chooses fp16, and `PRETEND_GPU_BYTES` sets its capacity.
"""

import ctypes
import subprocess
import sys
from functools import cache
from tempfile import TemporaryDirectory

# Autograd's C++ asks torch for the number of GPUs and the driver for a context, and Python can patch neither.
DRIVER = """
signed char gpu_count = 0;
signed char _ZN3c104cuda12device_countEv(void) { return gpu_count; }  /* c10::cuda::device_count() */
int cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *active) { *flags = 0; *active = 1; return 0; }
"""


@cache
def install():
    """Give this process a pretend GPU for the rest of its life. This must come before torch is imported."""
    if "torch" in sys.modules:
        raise RuntimeError("The pretend GPU must be installed before torch is imported.")
    driver = _load_driver()

    from tests.pretend_gpu.runtime import patch_torch

    patch_torch(driver)


def is_installed():
    return bool(install.cache_info().currsize)


def pytest_configure():
    install()


def _load_driver():
    with TemporaryDirectory() as folder:
        library = f"{folder}/driver.so"
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
        subprocess.run(command, input=DRIVER, text=True, check=True)
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
