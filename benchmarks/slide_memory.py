"""Measures the peak memory of `cvrunner embed` on synthetic slides of tissue: python -m benchmarks.slide_memory"""

import itertools
import os
import subprocess
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tifffile

BLOCK = 512
SLIDES = [(10_000, (1, 16)), (100_000, (1, 16, 64)), (20_000, (1,))]  # a side in pixels, and the pyramid's levels
SETTINGS = "--backbone test_resnet --no-pretrained --image-size 32 --mpp 4 --executor inline --cpus-per-fit 1"


def write_slide(path: Path, side: int, levels: tuple[int, ...]) -> None:
    block = zlib.compress(np.full((BLOCK, BLOCK, 3), (190, 110, 170), np.uint8).tobytes())
    layout = {"tile": (BLOCK, BLOCK), "compression": "zlib", "description": "Aperio|MPP = 0.25", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        for level in levels:
            blocks = itertools.repeat(block, (-(-(side // level) // BLOCK)) ** 2)
            file.write(blocks, shape=(side // level, side // level, 3), dtype=np.uint8, **layout)


def main() -> None:
    for side, levels in SLIDES:
        with TemporaryDirectory() as folder:
            write_slide(slide := Path(folder, "slide.svs"), side, levels)
            command = [sys.executable, "-m", "cvrunner", "embed", "--data", slide, "--out", folder, *SETTINGS.split()]
            usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2]
            tiles = pd.read_csv(Path(folder, "embedding.csv"))["tiles"].sum()
            print(f"{side:,} pixels a side, levels {levels}: {tiles:,} tiles, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
