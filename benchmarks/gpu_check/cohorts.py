"""Each function writes one of the check's synthetic cohorts, and returns the config keys that read it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.gpu_check.sizes import SIZES, Sizes
from cvrunner.cohort.synthetic import write_synthetic_cohort


def write_images(folder: Path, sizes: Sizes = SIZES) -> dict[str, Any]:
    write_synthetic_cohort(folder / "images", sizes.patients, sizes.images_each, sizes.picture)
    return {"data": folder / "images"}


def write_bags(folder: Path, sizes: Sizes = SIZES) -> dict[str, Any]:
    """Writes one bag for each patient. In a positive bag, a tenth of the instances stand out in eight features."""
    (features := folder / "features").mkdir(parents=True)
    random, (most, width) = np.random.default_rng(0), sizes.bag
    names, labels = [f"slide-{number}" for number in range(sizes.patients)], np.arange(sizes.patients) % 2
    counts = random.permutation(np.geomspace(most / 20, most, sizes.patients).round().astype(int))
    for name, label, count in zip(names, labels, counts, strict=True):
        bag = random.standard_normal((count, width), np.float32)
        bag[::10, :8] += 5 * label
        np.save(features / f"{name}.npy", bag.astype(np.float16))
    table = pd.DataFrame({"image": names, "patient": names, "label": labels, "event": 1})
    table["time"] = (1 + np.arange(sizes.patients) / sizes.patients) * np.where(labels, 1, 3)
    table.to_csv(folder / "slides.csv", index=False)
    return {"data": folder / "slides.csv", "features": features}
