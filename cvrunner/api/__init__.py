"""The Python interface. Bad input raises InputError, and work that cannot finish raises RunError."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from cvrunner.aggregation.rules.users_rules import Rule as Rule
from cvrunner.aggregation.rules.users_rules import checked_rule
from cvrunner.api.readers import readers as readers
from cvrunner.api.results import Benchmark, Comparison, Run
from cvrunner.api.validation import ExternalValidation
from cvrunner.commands import compare as comparing
from cvrunner.commands.benchmark.pages import analyse_benchmark
from cvrunner.config.fields import as_list
from cvrunner.config.loading import load_config
from cvrunner.config.users_model import Model as Model
from cvrunner.config.users_model import checked_model
from cvrunner.core import buckets
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import location
from cvrunner.plan.study import configured_cohort
from cvrunner.report.results import analyse_run
from cvrunner.report.terminal import ProgressDisplay, console
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

if TYPE_CHECKING:
    from cvrunner.commands.predict import Prediction
    from cvrunner.commands.predict.scoring import PredictOptions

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


@buckets.afresh
def load_run(run: Location) -> Any:
    """Opens a finished `Run` or `Benchmark`. It needs neither Ray, torch nor the images, and writes nothing."""
    if (benchmark := BenchmarkFolder(_path(run))).is_benchmark:
        return Benchmark(analyse_benchmark(benchmark), benchmark)
    folder = RunFolder(_path(run))
    return Run(analyse_run(read_run(folder)), folder)


@buckets.afresh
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


@buckets.afresh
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
    """Runs `cvrunner predict`, with a run or an exported model. It writes only to an `out`.

    `settings` are the config keys for reading a table. `rules` and `models` are the run's own `Rule`s and `Model`s,
    unless they are installed.
    """
    from cvrunner.commands.predict import predict  # imports torch

    options = _predict_options(methods, rules, models, allow_seen, trust_remote_code)
    file = _path(out) if out else None
    return predict(_path(run), _data(data), file, options, settings, ProgressDisplay(console(quiet)))


@buckets.afresh
def export(
    run: Location,
    out: Location,
    *,
    arms: str | Sequence[str] = (),
    methods: str | Sequence[str] = (),
    onnx: bool = False,
    hashes: bool = True,
    features: Any = None,
    image_root: Location | None = None,
    rules: Any = (),
    models: Any = (),
    trust_remote_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Runs `cvrunner export`, and returns the path of the model. `settings` are the config keys for the machines.

    `features` and `image_root` say where the run's own files are, if they have moved.
    """
    from cvrunner.commands.export import ExportOptions, export

    own = _predict_options(methods, rules, models, False, trust_remote_code)
    places = features, _path(image_root) if image_root else None
    options = ExportOptions(
        as_list(arms), own.methods, onnx, hashes, *places, trust_remote_code, own.rules, own.models, settings
    )
    with ProgressDisplay(console(quiet)) as display:
        export(_path(run), _path(out), options, display)
    return _path(out)


@buckets.afresh
def validate(
    model: Location,
    data: Any = None,
    out: Location | None = None,
    *,
    config: Location | None = None,
    methods: str | Sequence[str] = (),
    rules: Any = (),
    models: Any = (),
    allow_seen: bool = False,
    trust_remote_code: bool = False,
    figures: bool = True,
    quiet: bool = False,
    **settings: Any,
) -> ExternalValidation:
    """Runs `cvrunner validate`, with a run or an exported model. It writes only to an `out`.

    `data` is one cohort, a list of them, or a dict that names them. A cohort is a path, a DataFrame, or a dict of
    `data` and its own settings. `settings` serve every cohort.
    """
    from cvrunner.commands.validate import validate
    from cvrunner.commands.validate.cohorts import cohort_sources

    sources = cohort_sources(data, _path(config) if config else None, settings)
    options, folder = (
        _predict_options(methods, rules, models, allow_seen, trust_remote_code),
        _path(out) if out else None,
    )
    validation = validate(_path(model), sources, folder, options, figures, ProgressDisplay(console(quiet)))
    return ExternalValidation(validation, folder)


def _predict_options(methods: Any, rules: Any, models: Any, allow_seen: bool, trusted: bool) -> "PredictOptions":
    from cvrunner.commands.predict.scoring import PredictOptions

    own_rules, own_models = list(map(checked_rule, as_list(rules))), list(map(checked_model, as_list(models)))
    return PredictOptions(as_list(methods), own_rules, allow_seen, trusted, own_models)


@buckets.afresh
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


def _path(place: Location) -> Path:
    return location(place)


def _data(data: Data) -> Path | pd.DataFrame:
    return data if isinstance(data, pd.DataFrame) else _path(data)
