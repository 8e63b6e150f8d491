import numpy as np
import pandas as pd

from cvrunner.targets.binary import Binary

TARGET = Binary(("benign", "malignant"))


def patients(benign, malignant, seed=None):
    """With a seed, groups hold one to three patients."""
    random = np.random.default_rng(seed)
    sizes = np.ones(benign + malignant, int) if seed is None else random.integers(1, 4, benign + malignant)
    group = np.repeat(np.arange(len(sizes)), sizes)
    names = [f"p{n:04}" for n in range(len(group))]
    return pd.DataFrame({"patient": names, "group": group.astype(str), "label": (group >= benign).astype(int)})
