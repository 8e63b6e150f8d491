"""Finds a synthetic lesion in 3 slices of 60: python -m benchmarks.volumes.lesion [PATIENTS]

Attention over slices is set against labelling every slice as its patient, and averaging the slices' probabilities.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import cvrunner
from tests.sources.volumes import write_volume
from tests.studies import invoke

SHAPE, LESION_SLICES, RADIUS = (60, 64, 64), 3, 4
STUDY = {"backbones": ["resnet18.a1_in1k"], "repeats": 1, "methods": ["mean"], "refits": False}
STUDY |= {"executor": "inline", "report": False, "figures": False, "quiet": True}


def write_scans(root, patients):
    """Each scan has a texture of its own coarseness. Every second one has a bright disc, from the slice `first` on."""
    random, rows = np.random.default_rng(0), []
    for patient in range(patients):
        texture = gaussian_filter(random.normal(size=SHAPE), random.uniform(1.5, 3))
        values, first = 40 + 30 * texture / texture.std(), random.integers(5, 52)
        distance = np.linalg.norm(np.indices(SHAPE[1:]).T - random.integers(12, 52, 2), axis=2)
        values[first : first + LESION_SLICES, distance <= RADIUS] += 150 * (patient % 2)
        write_volume(root / f"p{patient}.nii", values.astype(np.int16))
        rows.append({"image": f"p{patient}.nii", "patient": f"p{patient}", "label": patient % 2, "first": first + 1})
    (table := pd.DataFrame(rows)).to_csv(root / "scans.csv", index=False)
    return table


def measure(root, patients):
    """Returns both AUROCs, and the share of scans with a lesion whose most attended slice shows it."""
    table, window = write_scans(root, patients), [-160, 240]
    runs = {
        "attention": cvrunner.cross_validate(root / "scans.csv", root / "mil", learner="mil", window=window, **STUDY),
        "mean of slices": cvrunner.cross_validate(
            root / "scans.csv", root / "mean", frozen=True, intensity={"window": window}, **STUDY
        ),
    }
    found = {name: run.metrics.query("metric == 'auroc'")["estimate"].item() for name, run in runs.items()}
    shown, hits = table.query("label == 1")[:10], []
    for scan in shown.itertuples():
        result = invoke("explain", root / "mil", "--patient", scan.patient, "--out", root / "maps")
        assert result.exit_code == 0, result.output
        slices = pd.read_csv(next((root / "maps" / scan.patient).glob("*/*.csv"))).set_index("slice")
        hits.append(0 <= slices["attention"].idxmax() - scan.first < LESION_SLICES)
    return found | {"pointing": np.mean(hits)}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        print(measure(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 100))
