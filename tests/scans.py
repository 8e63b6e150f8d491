"""Synthetic cohorts of scans. Arrays are (z, y, x), from foot to head, front to back, and right to left."""

import numpy as np

from tests.outcomes import SMALL, outcome_table
from tests.sources.volumes import write_volume

SHAPE, SPACING = (12, 32, 32), (2.0, 2.0, 4.0)
FLAT = {"backbone": "test_resnet", "image_size": 32}
SLICES = {"name": "slices", "learner": "mil", "epochs": 2} | FLAT
MEAN = {"name": "mean", "learner": "probe"} | FLAT
LARGEST = {"name": "largest", "learner": "probe", "slices": "largest"} | FLAT
PLANES = {"name": "planes", "slices": "three_planes", "epochs": 2} | FLAT
DEEP = {"backbone": "monai:resnet10", "model_arguments": {"widen_factor": 0.125}, "size": [16, 16, 8]}
VOLUME = {"name": "volume", "epochs": 2} | DEEP
FROZEN_VOLUME = {"name": "frozen", "frozen": True} | DEEP
STUDY = SMALL | {"pretrained": False, "methods": ["mean"], "cpus_per_fit": 1, "mask_column": "mask"}


def scan_table(root, patients=18, seed=0, prefix=""):
    """Writes a CT and an MR of each patient, with a lesion whose brightness follows `marker`, and an organ beside it.

    The mask has the lesion as 1 and the organ as 2. The MR has a finer grid than the others.
    """
    random, table = np.random.default_rng(seed), outcome_table(patients, seed)
    table["patient"] = prefix + table["patient"]
    rank, rows = table["marker"].rank(method="first") - 1, []
    for name, marker in zip(table["patient"], table["marker"], strict=True):
        mask, (z, y, x) = np.zeros(SHAPE, np.uint8), random.integers([2, 6, 6], [7, 14, 14])
        mask[z : z + 3, y : y + 5, x : x + 5], mask[z + 1, y - 1 : y + 6, x - 1 : x + 6] = 1, 1
        mask[3:9, 23:28, 20:28] = 2
        ct = random.normal(0, 20, SHAPE) + (mask == 1) * (100 + 60 * marker) + (mask == 2) * 200
        mr = random.normal(500, 50, SHAPE).repeat(2, 1).repeat(2, 2)
        (root / name).mkdir(parents=True)
        write_volume(root / name / "ct.nii", ct.astype(np.int16), SPACING)
        write_volume(root / name / "mr.nii", mr.astype(np.float32), (1.0, 1.0, 4.0), (-0.5, -0.5, 0))
        write_volume(root / name / "mask.nii", mask, SPACING)
        files = {key: f"{name}/{key}.nii" for key in ("ct", "mr", "mask")}
        rows.append(files | {"image": files["ct"], "x": 2 * x + 4, "y": 2 * y + 4, "z": 4 * z + 4})
    table = table.assign(label=1 * (rank >= patients / 2), grade=(3 * rank // patients).astype(int))
    table = table.assign(**{key: [row[key] for row in rows] for key in rows[0]})
    table.to_csv(root / "scans.csv", index=False)
    return table


def long_table(table):
    """Returns a row for each sequence, of which only the first names the mask."""
    rows = table.drop(columns="image").melt(
        table.columns.drop(["image", "ct", "mr"]), ["ct", "mr"], "sequence", "image"
    )
    return rows.assign(mask=rows["mask"].where(rows["sequence"] == "ct", ""))
