"""The analyses that were added to a run after its results existed. They lie beside run.json, which stays as it is."""

import pandas as pd
from pydantic import ValidationError

from cvrunner.config.operating_point import OperatingPoint
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import Recorded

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
        files[FACTS] = as_json({"identity": folder.require_record().identity} | additions.model_dump(mode="json"))
    folder.store.write_all(files)
    folder.store.remove(*(name for name in ADDITION_FILES if name not in files))


def read_additions(folder: RunFolder, identity: str) -> tuple[Additions, pd.DataFrame | None]:
    """Returns the additions and their columns. Those made to a run of other settings moved away with its report."""
    if not folder.store.exists(FACTS):
        return Additions(), None
    stored, columns = from_json(folder.store.read(FACTS)), from_parquet(folder.store.read(TABLE))
    if isinstance(stored, dict) and stored.get("identity") != identity:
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
    return additions, columns if additions.columns else None
