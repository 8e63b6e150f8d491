"""Times the host's work for one training batch on the GPU path, without a GPU: python -m benchmarks.host_batch

It is the gathering of 32 images of BreakHis's shape, and the launching of their augmentation. The second is timed on
images of two pixels, where nothing but the launches is left. The network's own launches are not part of it.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from cvrunner.backbones.backbone import Backbone
from cvrunner.inputs.images.augment import augment
from cvrunner.inputs.images.dataset import ImageLoader
from cvrunner.sources.pixel_cache import PixelCache, resize_image, write_pixels

IMAGES, BATCH, ROUNDS = 2000, 32, 300

torch.set_num_threads(1)
with TemporaryDirectory() as folder:
    with Path(folder, "images").open("wb") as file:
        index = write_pixels(file, [resize_image(Image.effect_noise((700, 460), 60).convert("RGB"), 224, 0.8)] * IMAGES)
    pixels, random = PixelCache(Path(folder, "images"), index), np.random.default_rng(0)
    loader = ImageLoader(pixels, Backbone("", {}, 224, [0.5] * 3, [0.5] * 3, 0, 0, "", False), torch.device("cpu"))
    # torch's pool of pinned memory also hands out a block that is mapped already.
    pinned = np.ones(pixels.canvas_shape(np.arange(BATCH)), np.uint8)
    tiny, numbers = torch.zeros((BATCH, 2, 2, 3), dtype=torch.uint8), torch.ones(BATCH, 18)

    def in_two_copies(rows):
        batch = np.zeros(pinned.shape, np.uint8)
        for canvas, row in zip(batch, rows, strict=True):
            canvas[:] = pixels.image(row)
        pinned[:] = batch

    steps = {
        "gathering into new memory, then pinning it": in_two_copies,
        "gathering straight into pinned memory, as cvrunner does": lambda rows: pixels.padded(rows, pinned),
        "launching the augmentation": lambda _: loader.normalise(augment(tiny, numbers, 2)),
    }
    seconds = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            rows, started = random.choice(IMAGES, BATCH, replace=False), time.perf_counter()
            step(rows)
            seconds[name].append(time.perf_counter() - started)
for name, own in seconds.items():
    print(f"{name}: {1000 * np.median(own):.2f} ms")
