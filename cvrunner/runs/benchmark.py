"""The folder of a benchmark. It holds what its targets share, and a run folder for each."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import ValidationError

from cvrunner.config.targets import TARGETS_FOLDER
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, from_json, table_files
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import file_name
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import BENCHMARK_FILE
from cvrunner.runs.record import FORMAT_VERSION, Recorded


class BenchmarkRecord(Recorded):
    """This is benchmark.json."""

    format_version: int = FORMAT_VERSION  # stays first, as in run.json
    design: Design
    targets: list[str]  # in the config's order
    refused: dict[str, str]  # why each of the other targets could not be run
    split_settings: dict[str, Any]  # while these stay the same, every patient keeps its folds
    precision: str


@dataclass(frozen=True)
class BenchmarkFolder(RunFolder):
    def target(self, name: str) -> RunFolder:
        return RunFolder(self.path / TARGETS_FOLDER / file_name(name))

    def benchmark(self) -> BenchmarkRecord | None:
        """Returns benchmark.json, or None if it is missing or cut short."""
        if not isinstance(stored := from_json(self.store.read(BENCHMARK_FILE)), dict):
            return None
        try:
            record = BenchmarkRecord.model_validate(stored)
        except ValidationError:
            record = None
        if not record or record.format_version > FORMAT_VERSION:
            raise InputError(f"{self.store.path(BENCHMARK_FILE)} is not of a benchmark that this cvrunner can open.")
        return record

    def require_benchmark(self) -> BenchmarkRecord:
        if record := self.benchmark():
            return record
        raise InputError(f"{self.path} holds no readable {BENCHMARK_FILE}. Repeat its command.")

    def finished_targets(self) -> tuple[list[str], dict[str, str]]:
        """Returns the names of the targets to open, and why the others have no results."""
        if not (record := self.require_benchmark()).targets:
            raise InputError(f"No target of {self.path} is complete. Repeat its command.")
        return record.targets, record.refused

    def write_splits(self, splits: pd.DataFrame) -> None:
        self.store.write_all(table_files("splits", splits))

    def write_benchmark(self, record: BenchmarkRecord, splits: pd.DataFrame) -> None:
        """Writes the plan. The last report is removed, so that it cannot pass for this plan's."""
        self.report.clear()
        self.write_splits(splits)
        self.store.write(BENCHMARK_FILE, as_json(record.model_dump(mode="json")))

    def record_failures(self, errors: dict[str, str]) -> None:
        """Sets these targets aside, so that the others can be opened. The next command tries them again."""
        record = self.require_benchmark()
        update = {
            "targets": [name for name in record.targets if name not in errors],
            "refused": record.refused | errors,
        }
        self.store.write(BENCHMARK_FILE, as_json(record.model_dump(mode="json") | update))
