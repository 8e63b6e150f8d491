"""The stored results of the refits: each repeat's table of replicates."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from cvrunner.config.config import Config
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet
from cvrunner.core.store import read_verified, write_with_checksums
from cvrunner.evaluation.refits import Refits
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.legacy.upgrade import replicates_that_stand
from cvrunner.runs.record import RunRecord
from cvrunner.targets.interface import Target

# Raise it when a change alters the replicates.
REFITS_VERSION = 1
TABLE, FACTS = "replicates.parquet", "refit.json"


def refit_name(repeat: int, folds: Sequence[str]) -> str:
    """The names of a repeat's folds hold all that decides it."""
    return f"r{repeat}-{fingerprint(REFITS_VERSION, list(folds))}"


def save_replicates(folder: RunFolder, repeat: int, folds: Sequence[str], table: pd.DataFrame) -> None:
    """Stores a repeat's replicates, once its folds are stored."""
    files = {TABLE: as_parquet(table), FACTS: as_json(_fitted_on(folder, folds))}
    write_with_checksums(folder.store / f"refits/{refit_name(repeat, folds)}", files)


def stored_replicates(
    folder: RunFolder, repeat: int, folds: Sequence[str], target: Target, config: Config
) -> pd.DataFrame | None:
    """Returns None unless they are whole, and belong to the logits that those folds rest on."""
    store = folder.store / f"refits/{refit_name(repeat, folds)}"
    if from_json(read_verified(store, FACTS)) != _fitted_on(folder, folds):
        return None
    table = from_parquet(read_verified(store, TABLE))
    return None if table is None else replicates_that_stand(table, target, config)


def read_refits(folder: RunFolder, record: RunRecord) -> Refits | None:
    """Returns the refits, or None unless the run wants them and every repeat has its own."""
    tables = [
        stored_replicates(folder, repeat, [fold.name for fold in folds], record.target, record.config)
        for repeat, folds in groupby(record.folds if record.config.refits else (), lambda fold: fold.repeat)
    ]
    if not tables or any(table is None for table in tables):
        return None
    return Refits.of(pd.concat(tables, ignore_index=True))


def _fitted_on(folder: RunFolder, folds: Sequence[str]) -> dict[str, object]:
    return {"logits": {name: (folder.fold_facts(name) or {}).get("logits") for name in folds}}
