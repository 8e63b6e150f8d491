"""The stored scores of a permutation test. Each batch of permutations lies among the refits, which it is a kind of."""

import numpy as np
import pandas as pd

from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet
from cvrunner.core.store import read_verified, write_with_checksums
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import RunRecord
from cvrunner.runs.refits import FACTS, TABLE


def save_batch(folder: RunFolder, name: str, numbers: range, scores: np.ndarray) -> None:
    table = pd.DataFrame({"permutation": numbers, "score": scores})
    files = {TABLE: as_parquet(table), FACTS: as_json({"permutations": [numbers[0], numbers[-1]]})}
    write_with_checksums(folder.store / f"refits/{name}", files)


def stored_batch(folder: RunFolder, name: str) -> pd.DataFrame | None:
    """Returns the `permutation` and `score` of a batch, or None unless it is whole."""
    store = folder.store / f"refits/{name}"
    return from_parquet(read_verified(store, TABLE)) if from_json(read_verified(store, FACTS)) else None


def read_permutations(folder: RunFolder, record: RunRecord) -> dict[str, np.ndarray]:
    """Returns the scores of each arm whose test is complete. The first is that of the true labels."""
    batches = {arm: [stored_batch(folder, name) for name in test.batches] for arm, test in record.permutations.items()}
    return {
        arm: pd.concat(tables)["score"].to_numpy()
        for arm, tables in batches.items()
        if tables and all(table is not None for table in tables)
    }
