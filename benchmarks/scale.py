"""Measures whole frozen runs on large synthetic cohorts: python -m benchmarks.scale PATH [full|small|largest]

`full` is files of 700 × 460, each a shifted copy of one of the images under PATH; `small` is 7,909 and then 79,090
synthetic files of 70 × 46, and `largest` only the second. Their labels mean nothing.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from PIL import Image

BREAKHIS, PATIENTS = 7909, 82
SUBTYPES = ("B_A", "B_F", "B_PT", "B_TA", "M_DC", "M_LC", "M_MC", "M_PC")
# Each stage is known to have begun by this text in the log.
STAGES = {
    "decoding": "Decoding",
    "Ray": "Starting Ray",
    "embedding": "to do,",
    "probes": " member 0.",
    "refits": "Done: refit",
    "report": "Writing",
}


def write_cohort(root, count, picture):
    root.mkdir()

    def write(n):
        patient = n % max(PATIENTS * count // BREAKHIS, PATIENTS)
        kind = SUBTYPES[patient % 8] if given.subtypes else "B_F" if patient % 10 < 3 else "M_DC"
        name = f"SOB_{kind}-00-{patient}-{(40, 100, 200, 400)[n // 7 % 4]}-{n}.png"
        picture(n).save(root / name, compress_level=1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))


def measure(data, out, checkout, flags):
    """Returns a run's probabilities, and prints its seconds and peak memory, with shared pages counted once."""
    command = [sys.executable, "-m", "cvrunner", "cv", "--frozen", "--data", data, "--out", out, *flags]
    command += ["--set", f"runtime={given.runtime}"] if checkout == Path.cwd() else []
    started, peak, stages = time.monotonic(), 0, {}
    process = psutil.Popen(command, cwd=checkout, stdout=(log := out.with_suffix(".log")).open("w"))
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        text = log.read_text()
        stages = {name: time.monotonic() - started for name, line in STAGES.items() if line in text} | stages
        with suppress(psutil.TimeoutExpired):
            process.wait(2)
    if process.returncode:
        sys.exit(f"The run in {checkout} failed.")
    begun = ", ".join(f"{name} at {stages[name]:.0f}" for name in STAGES if name in stages)
    print(f"  {checkout}: {time.monotonic() - started:.0f} s ({begun}), {peak / 1e9:.1f} GB", flush=True)
    return pd.read_csv(out / "report/patients.csv").query("method == 'mean'").filter(like="probability").iloc[:, 0]


def side_by_side(what, data, checkouts, *flags):
    print(what, flush=True)
    first, *others = (measure(data, Path(f"{data}-{n}"), checkout, flags) for n, checkout in enumerate(checkouts))
    for other in others:
        print(f"  the patients' mean probabilities differ by at most {(first - other).abs().max():.2g}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path)
parser.add_argument("sizes", nargs="*", default=["full", "small"])
parser.add_argument("--against", type=Path, nargs="*", default=[], help="other checkouts to run beside this one")
parser.add_argument("--images", type=int, default=BREAKHIS, help="of `full`")
parser.add_argument("--subtypes", action="store_true", help="predict 8 classes")
parser.add_argument("--no-refits", action="store_true")
parser.add_argument("--precision", default="auto")
parser.add_argument("--runtime", default="torch", help="of this checkout")
given = parser.parse_args()
with TemporaryDirectory() as temporary:
    folder, random, checkouts = Path(temporary), np.random.default_rng(0), [Path.cwd(), *given.against]
    settings = {"precision": given.precision} | ({"refits": False} if given.no_refits else {})
    settings |= {"outcome": "multiclass", "label_column": "subtype"} if given.subtypes else {}
    (config := folder / "config.yaml").write_text(json.dumps(settings))
    if "full" in given.sizes:
        real = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(given.path.rglob("*.png"))[:400]]
        real = [pixels for pixels in real if pixels.shape[:2] == (460, 700)]
        data = folder / "full"
        write_cohort(
            data, given.images, lambda n: Image.fromarray(np.roll(real[n % len(real)], n // len(real) * 23, 1))
        )
        what = f"frozen ResNet-50, 5 × 3, {given.images:,} images of 700 × 460"
        side_by_side(what, data, checkouts, "--backbone", "resnet50.a1_in1k", "--config", config)
    counts = {"small": (BREAKHIS, 10 * BREAKHIS), "largest": (10 * BREAKHIS,)}
    for count in (count for size in given.sizes for count in counts.get(size, ())):
        data = folder / str(count)
        write_cohort(data, count, lambda _: Image.fromarray(random.integers(256, size=(46, 70, 3), dtype=np.uint8)))
        flags = "--backbone", "resnet18.a1_in1k", "--image-size", "32", "--config", config
        side_by_side(f"frozen ResNet-18 at 32 pixels, 5 × 3, {count:,} images", data, checkouts, *flags)
