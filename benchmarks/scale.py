"""Time and memory of whole frozen runs on large stand-in cohorts: python -m benchmarks.scale PATH [full|small]

`full` is 7,909 files of 700 × 460, each a shifted copy of one of the images under PATH; `small` is 7,909 and then
79,090 synthetic files of 70 × 46. Their labels mean nothing.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

BREAKHIS, PATIENTS = 7909, 82


def write_cohort(root, count, picture):
    root.mkdir()

    def write(n):
        patient = n % (PATIENTS * count // BREAKHIS)
        name = f"SOB_{'B_F' if patient % 10 < 3 else 'M_DC'}-00-{patient}-{(40, 100, 200, 400)[n // 7 % 4]}-{n}.png"
        picture(n).save(root / name, compress_level=1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))


def measure(what, data, *flags):
    """Memory is the peak over all of the command's processes, with each shared page counted once."""
    command = [sys.executable, "-m", "cvrunner", "cv", "--frozen", "--data", data, "--out", f"{data}-run", *flags]
    started, peak, process = time.monotonic(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        with suppress(psutil.TimeoutExpired):
            process.wait(2)
    if process.returncode:
        sys.exit(f"{what} failed")
    print(f"{what}: {time.monotonic() - started:.0f} s, {peak / 1e9:.1f} GB", flush=True)


with TemporaryDirectory() as temporary:
    folder, random = Path(temporary), np.random.default_rng(0)
    if "small" not in sys.argv[2:]:
        real = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(Path(sys.argv[1]).rglob("*.png"))[:400]]
        real = [pixels for pixels in real if pixels.shape[:2] == (460, 700)]
        write_cohort(
            folder / "full", BREAKHIS, lambda n: Image.fromarray(np.roll(real[n % len(real)], n // len(real) * 23, 1))
        )
        measure("frozen ResNet-50, 5 × 3, 7,909 images of 700 × 460", folder / "full", "--backbone", "resnet50.a1_in1k")
    if "full" not in sys.argv[2:]:
        for count in (BREAKHIS, 10 * BREAKHIS):
            data = folder / str(count)
            write_cohort(data, count, lambda _: Image.fromarray(random.integers(256, size=(46, 70, 3), dtype=np.uint8)))
            flags = "--backbone", "resnet18.a1_in1k", "--image-size", "32"
            measure(f"frozen ResNet-18 at 32 pixels, 5 × 3, {count:,} images", data, *flags)
