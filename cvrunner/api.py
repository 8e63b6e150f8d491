"""The Python interface. Bad input raises InputError, and work that cannot finish raises RunError."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from cvrunner.aggregation.rules.users_rules import Rule as Rule
from cvrunner.aggregation.rules.users_rules import checked_rule
from cvrunner.commands import compare as comparing
from cvrunner.commands.benchmark.pages import analyse_benchmark
from cvrunner.config.fields import as_list
from cvrunner.config.loading import load_config
from cvrunner.config.users_model import Model as Model
from cvrunner.config.users_model import checked_model
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import did_you_mean, printable
from cvrunner.plan.study import configured_cohort
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.build import PAGE
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.summary import summary_lines
from cvrunner.report.terminal import ProgressDisplay, console
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

if TYPE_CHECKING:
    from cvrunner.commands.predict import Prediction

Location = str | PathLike[str]
Data: TypeAlias = Location | pd.DataFrame


class Comparison:
    """It holds patients' probabilities and their paired statistics, as the report's CSV files of the same names do."""

    def __init__(self, results: Results, report: Path | None) -> None:
        self.patients, self.metrics, self.comparisons = results.patients, results.metrics, results.comparisons
        self.summary, self.warnings = summary_lines(results), results.warnings
        self.report = report and report / PAGE

    def __repr__(self) -> str:
        return printable("\n".join([*self.summary, *(f"Warning: {warning}" for warning in self.warnings)]))


class Run(Comparison):
    """This is a finished run. It can stand for its folder wherever a path is wanted."""

    def __init__(self, results: Results, folder: RunFolder) -> None:
        has_report = results.stored.record.config.report or folder.report.exists(PAGE)
        super().__init__(results, folder.report.path() if has_report else None)
        run, self.path = results.run_results, folder.path
        self.calibration, self.image_metrics = run.calibration, run.image_metrics
        self.images, self.splits = run.stored.images, run.stored.splits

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

    __repr__ = Comparison.__repr__
    __fspath__ = Run.__fspath__


def cross_validate(
    data: Data | None = None,
    out: Location | None = None,
    *,
    config: Location | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Any:
    """Runs `cvrunner cv`. `settings` are config keys, and override the `config` file.

    It returns a `Run`, or with `targets` a `Benchmark`.
    """
    return _run("cv", data, config, quiet, settings | {"out": out})


def fixed_split(
    data: Data | None = None,
    out: Location | None = None,
    *,
    config: Location | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Any:
    """Runs `cvrunner fixed-split`. `settings` are config keys, and override the `config` file.

    It returns a `Run`, or with `targets` a `Benchmark`.
    """
    return _run("fixed-split", data, config, quiet, settings | {"out": out})


def load_run(run: Location) -> Any:
    """Opens a finished `Run` or `Benchmark`. It needs neither Ray, torch nor the images, and writes nothing."""
    if (benchmark := BenchmarkFolder(_path(run))).is_benchmark:
        return Benchmark(analyse_benchmark(benchmark), benchmark)
    folder = RunFolder(_path(run))
    return Run(analyse_run(read_run(folder)), folder)


def compare(
    sources: Data | Sequence[Data] | Mapping[str, Data],
    reference: str,
    out: Location | None = None,
    *,
    positive: str | Sequence[str] | None = None,
    ece_bins: int = 5,
    seed: int = 42,
    **settings: Any,
) -> Comparison:
    """Runs `cvrunner compare`. A mapping names its sources. A report is written only if there is an `out`.

    `settings` are the config keys for reading a table.
    """
    config, folder = (
        load_config(positive=positive, ece_bins=ece_bins, seed=seed, **settings),
        _path(out) if out else None,
    )
    if isinstance(sources, Mapping):
        named = {name: _data(source) for name, source in sources.items()}
    else:
        several = sources if isinstance(sources, list | tuple) else [sources]
        named = comparing.named([_data(source) for source in several])
    results = comparing.compare(named, reference, folder, config)
    return Comparison(results, folder)


def predict(
    run: Location,
    data: Data,
    out: Location | None = None,
    *,
    methods: str | Sequence[str] = (),
    rules: Any = (),
    models: Any = (),
    allow_seen: bool = False,
    trust_remote_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Prediction":
    """Runs `cvrunner predict`. `settings` are the config keys for reading a table. It writes only to an `out`.

    `rules` and `models` are the run's own `Rule`s and `Model`s, unless they are installed.
    """
    from cvrunner.commands.predict import PredictOptions, predict  # imports torch

    own_rules, own_models = list(map(checked_rule, as_list(rules))), list(map(checked_model, as_list(models)))
    options = PredictOptions(as_list(methods), own_rules, allow_seen, trust_remote_code, own_models)
    file = _path(out) if out else None
    return predict(_path(run), _data(data), file, options, settings, ProgressDisplay(console(quiet)))


def _run(
    design: Design, data: Data | None, config: Location | None, quiet: bool, settings: dict[str, Any]
) -> Run | Benchmark:
    from cvrunner.commands.benchmark.run import run_benchmark  # these import torch
    from cvrunner.commands.run_study import run_study
    from cvrunner.engine.benchmark import benchmark_in_folder
    from cvrunner.engine.recording import study_in_folder

    table = data if isinstance(data, pd.DataFrame) else None
    resolved = load_config(_path(config) if config else None, data=data if table is None else None, **settings)
    if resolved.targets:
        benchmark = benchmark_in_folder(design, resolved, table)
        with ProgressDisplay(console(quiet)) as display:
            return Benchmark(run_benchmark(benchmark, display), BenchmarkFolder(benchmark.config.out_path.absolute()))
    cohort = configured_cohort(resolved, resolved.for_design(design).out_path, table)
    study = study_in_folder(design, resolved, cohort)
    with ProgressDisplay(console(quiet)) as display:
        return Run(run_study(study, display), RunFolder(study.config.out_path.absolute()))


def _path(location: Location) -> Path:
    return local_path(location)


def _data(data: Data) -> Path | pd.DataFrame:
    return data if isinstance(data, pd.DataFrame) else _path(data)
