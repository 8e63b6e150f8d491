"""The analyses that were added to a run after its results existed. They lie beside run.json, which stays as it is."""

import pandas as pd
from pydantic import ValidationError

from cvrunner.cohort.sheets import column_name
from cvrunner.config.operating_point import OperatingPoint
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet
from cvrunner.plan.operating_points import distinct_points
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import Recorded, RunRecord

FACTS, TABLE = ADDITION_FILES = "additions.json", "added_columns.parquet"


class Additions(Recorded):
    """This is additions.json."""

    subgroups: list[str] = []
    columns: list[str] = []  # of the patients, which the run did not have
    metric: str | None = None
    operating_points: list[OperatingPoint] = []
    notes: list[str] = []  # on the tables that gave those columns

    def __bool__(self) -> bool:
        return bool(self.subgroups or self.columns or self.metric or self.operating_points)


def save_additions(folder: RunFolder, additions: Additions, columns: pd.DataFrame | None) -> None:
    """Stores them in place of any earlier ones. `columns` has a row for each unit, with its ids."""
    files = {} if columns is None else {TABLE: as_parquet(columns)}
    if additions:
        files[FACTS] = as_json({"folds": _folds_of(folder.require_record())} | additions.model_dump(mode="json"))
    folder.store.write_all(files)
    folder.store.remove(*(name for name in ADDITION_FILES if name not in files))


def read_additions(folder: RunFolder, record: RunRecord) -> tuple[Additions, pd.DataFrame | None]:
    """Returns the additions and their columns. Any that were made to other predictions do not count."""
    if not folder.store.exists(FACTS):
        return Additions(), None
    stored, columns = from_json(folder.store.read(FACTS)), from_parquet(folder.store.read(TABLE))
    if isinstance(stored, dict) and stored.get("folds") != _folds_of(record):
        return Additions(), None
    try:
        additions = Additions.model_validate(stored)
    except ValidationError:
        additions = None
    if additions is None or not set(additions.columns) <= set(() if columns is None else columns):
        raise InputError(
            f"What was added to the report of {folder.path} is damaged. Delete {FACTS} and {TABLE} there, and add "
            "it again."
        )
    return undeclared(additions, record), columns if additions.columns else None


def undeclared(additions: Additions, record: RunRecord) -> Additions:
    """Returns the additions without repeats, and without what the config has, which is in the report already."""
    config, target = record.config, record.target
    subgroups, points = set(map(column_name, config.subgroup)), distinct_points(config.operating_point, target)
    kept = {
        "subgroups": [name for name in dict.fromkeys(additions.subgroups) if name not in subgroups],
        "metric": None if additions.metric == record.primary_metric else additions.metric,
        "operating_points": distinct_points([*points, *additions.operating_points], target)[len(points) :],
    }
    return additions.model_copy(update=kept)


def _folds_of(record: RunRecord) -> str:
    return fingerprint([fold.name for fold in record.folds])
