"""Measures whole studies of synthetic CT scans of 512 × 512 × 200: python -m benchmarks.volumes.memory [SCANS]

200 scans take 21 GB of the temporary folder, and their working copies 4 GB.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from tests.sources.volumes import write_volume

SHAPE, FEW = (200, 512, 512), 20
CONFIG = """
{window: soft_tissue, pretrained: false, epochs: 1, folds: 3, repeats: 1, inner_folds: 2, report: false, arms: [
  {name: slices, backbone: test_resnet, learner: mil}, {name: volume, backbone: "monai:resnet10"}]}
"""


def peak_memory(command):
    """Returns the most bytes that the command and all its processes held at once, with shared pages counted once."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        time.sleep(0.5)
    assert process.returncode == 0
    return peak


def main(root, scans):
    random = np.random.default_rng(0)
    values, names = random.integers(-200, 300, SHAPE, np.int16), [f"p{number}.nii" for number in range(scans)]
    for name in names:
        values[100, :64] = random.integers(-200, 300, (64, 512))  # or the audit would join them as duplicates
        write_volume(root / name, values, (0.7, 0.7, 1.5))
    table = pd.DataFrame({"image": names, "patient": names, "label": np.arange(scans) % 2})
    (root / "config.yaml").write_text(CONFIG)
    for count in (FEW, scans):
        table[:count].to_csv(root / "scans.csv", index=False)
        flags = ["--config", root / "config.yaml", "--data", root / "scans.csv", "--out", root / f"run-{count}"]
        started, peak = time.monotonic(), peak_memory([sys.executable, "-m", "cvrunner", "cv", *flags, *sys.argv[2:]])
        print(f"{count} scans: {peak / 1e9:.1f} GB, {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 200)
