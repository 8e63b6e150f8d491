"""The objects that the Python interface returns."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.api.notebook import first_screen
from cvrunner.commands.additions import Request
from cvrunner.commands.benchmark.pages import rebuild_benchmark_report
from cvrunner.commands.report import rebuild_report
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, printable
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.build import PAGE, data_tables
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.summary import build_summary, summary_lines
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run


class Comparison:
    """It holds patients' probabilities and their paired statistics, as the report's CSV files of the same names do."""

    def __init__(self, results: Results, report: Path | None) -> None:
        self._results, self.patients, self.metrics = results, results.patients, results.metrics
        self.comparisons = results.added.in_comparisons(results.comparisons)
        self.summary, self.warnings = summary_lines(results), results.warnings
        self.report = report and report / PAGE

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """These are all of the report's CSV files by name, such as `subgroups`, even if no report was written."""
        return {name: rows.reset_index(drop=True) for name, rows in data_tables(self._results).items()}

    def __repr__(self) -> str:
        return printable("\n".join([*self.summary, *(f"Warning: {warning}" for warning in self.warnings)]))

    def _repr_html_(self) -> str:
        return first_screen(build_summary(self._results), self.warnings)


class Run(Comparison):
    """This is a finished run. It can stand for its folder wherever a path is wanted."""

    def __init__(self, results: Results, folder: RunFolder) -> None:
        has_report = results.stored.record.config.report or folder.report.exists(PAGE)
        folder.report.fetch([PAGE])
        super().__init__(results, folder.report.path() if has_report else None)
        run, self.path = results.run_results, folder.path
        self.calibration, self.image_metrics = run.calibration, run.image_metrics
        self.images, self.splits = run.stored.images, run.stored.splits

    @buckets.afresh
    def add_to_report(self, *, reset: bool = False, **settings: Any) -> "Run":
        """Runs `cvrunner report`, and returns the run with its additions. `patients` may be a DataFrame.

        `settings` are `subgroup`, `patients`, `primary_metric` and `operating_point`, and the keys for reading a table.
        """
        results = rebuild_report(self.path, True, Request.of(reset, **settings))
        return Run(results, RunFolder(self.path))

    def __fspath__(self) -> str:
        return str(self.path)


class Benchmark:
    """This is a finished run of several targets. `benchmark[name]` is the `Run` of one."""

    def __init__(self, results: BenchmarkResults, folder: BenchmarkFolder) -> None:
        self.leaderboard, self.skill = results.leaderboard, results.skill
        self.metrics, self.comparisons = results.stacked("metrics"), results.stacked("comparisons")
        self.targets, self.refused = list(results.targets), results.refused
        self.summary, self.warnings = results.summary, results.warnings
        self.path, self.report = folder.path, folder.report.path(PAGE) if folder.report.exists(PAGE) else None

    def __getitem__(self, target: str) -> Run:
        if target not in self.targets:
            raise InputError(f"There are no results of '{target}'. {did_you_mean(target, self.targets)}")
        folder = BenchmarkFolder(self.path).target(target)
        return Run(analyse_run(read_run(folder)), folder)

    @cached_property
    def patients(self) -> pd.DataFrame:
        tables = {name: self[name].patients for name in self.targets}
        return pd.concat(tables, names=["target", None]).reset_index("target").reset_index(drop=True)

    @buckets.afresh
    def add_to_report(self, *, reset: bool = False, **settings: Any) -> "Benchmark":
        """Adds to the report of every target, as `Run.add_to_report` does to one."""
        folder = BenchmarkFolder(self.path)
        return Benchmark(rebuild_benchmark_report(folder, True, Request.of(reset, **settings)), folder)

    __repr__ = Comparison.__repr__
    __fspath__ = Run.__fspath__
