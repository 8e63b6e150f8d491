"""The Python interface. Bad input raises InputError, and work that cannot finish raises RunError."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from cvrunner.aggregation.rules.users_rules import Rule as Rule
from cvrunner.aggregation.rules.users_rules import checked_rule
from cvrunner.api.results import Benchmark, Comparison, Run
from cvrunner.commands import compare as comparing
from cvrunner.commands.benchmark.pages import analyse_benchmark
from cvrunner.config.fields import as_list
from cvrunner.config.loading import load_config
from cvrunner.config.users_model import Model as Model
from cvrunner.config.users_model import checked_model
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import local_path
from cvrunner.plan.study import configured_cohort
from cvrunner.report.results import analyse_run
from cvrunner.report.terminal import ProgressDisplay, console
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

if TYPE_CHECKING:
    from cvrunner.commands.predict import Prediction

Location = str | PathLike[str]
Data: TypeAlias = Location | pd.DataFrame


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
