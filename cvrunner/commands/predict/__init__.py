"""`cvrunner predict`: scores new patients with a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.aggregation.ensemble import prediction_tables
from cvrunner.aggregation.rules.users_rules import Rule
from cvrunner.commands.predict.members import fitted_members, folds_with_weights, stored_arms, stored_rules
from cvrunner.commands.predict.new_patients import read_new_patients, seen_patients
from cvrunner.config.config import Config
from cvrunner.config.users_model import Model
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.model_ids import find_model
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import Predictions, model_ids_in
from cvrunner.inputs.workspace import Workspace, temporary_scratch
from cvrunner.report.external import external_page
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.legacy.upgrade import has_sites_as_groups
from cvrunner.runs.ownership import output_store
from cvrunner.runs.stored import read_run
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class Prediction:
    """docs/predicting.md explains the columns. `metrics` is None without labels."""

    patients: pd.DataFrame
    images: pd.DataFrame
    metrics: pd.DataFrame | None


@dataclass(frozen=True)
class PredictOptions:
    """The arguments of `cvrunner.predict` explain these."""

    methods: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    allow_seen: bool = False
    trust_remote_code: bool = False
    models: Sequence[Model] = ()


def predict(
    path: Path,
    data: Path | pd.DataFrame,
    out: Path | None,
    options: PredictOptions,
    reading: dict[str, Any],
    progress: Progress,
) -> Prediction:
    folder = RunFolder(path)
    run = read_run(folder)
    record, models = run.record, model_ids_in(run.probabilities)
    named = [find_model(text, models, record.primary) for text in options.methods]
    wanted = [each for each in models if each in named] or models
    # Ours cost little, and some give the images' attention. A user's rule is needed only if it is wanted.
    models = [each for each in models if each in wanted or not record.rules[each[1]].is_users]
    rules = stored_rules(record, list(dict.fromkeys(method for _, method in models)), options.rules)
    arms = stored_arms(record, folder, reading.get("features"), options.trust_remote_code, options.models)
    folds = folds_with_weights(record, folder, arms.values())

    cohort = read_new_patients(
        run, data, reading, list(dict.fromkeys(name for arm in record.arms.values() for name in arm.columns))
    )
    if out:
        _require_free(out, "label" in cohort.images, data, folder)
    for line in cohort.describe():
        progress.say(line)
    if has_sites_as_groups(record):
        progress.say("Warning: this run did not keep its groups, so relatives of its patients cannot be recognised.")

    with temporary_scratch() as scratch:
        workspace = Workspace(cohort, record.config, scratch, progress, scale=record.scale)
        seen = _allowed(seen_patients(run, folds, [arm.input for arm in arms.values()], workspace), options.allow_seen)
        progress.say(f"Scoring with {counted(sum(len(fold.fits) for fold in folds), 'member')}.")
        members = fitted_members(record, folder, folds, models, arms, workspace)
        patients, images = prediction_tables(record.target, run.magnifications, members, rules, cohort)

    patients = patients[[each in wanted for each in zip(patients["backbone"], patients["method"], strict=True)]]
    patients = patients.reset_index(drop=True)
    if options.allow_seen:
        patients["seen"] = patients["patient"].isin(seen)
    warning = (
        f"{counted(len(seen), 'patient')} took part in training, so this is no external validation" if seen else ""
    )
    if warning:
        progress.say(f"Warning: {warning}.")
    metrics = _metrics(patients, cohort.target, record.config, warning)
    prediction = Prediction(cohort.target.published_new(patients), images, metrics)
    if out:
        page = (
            external_page(run, patients, len(seen), record.config.figures, cohort.notes)
            if metrics is not None
            else None
        )
        _write([prediction.patients, None if cohort.is_table_alone else images, metrics], page, out, progress)
    return prediction


def _file_names(out: Path) -> list[str]:
    return [out.name, f"{out.stem}-images.csv", f"{out.stem}-metrics.csv", f"{out.stem}-report.html"]


def _require_free(out: Path, labelled: bool, data: Path | pd.DataFrame, folder: RunFolder) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out {out} must name a .csv file.")
    taken = [folder.report.path(), folder.path / "splits.csv", folder.path / "duplicates.csv"]
    for path in map(out.with_name, _file_names(out)):
        for other in (*taken, *([data] if isinstance(data, Path) else [])):
            if path.resolve().is_relative_to(other.resolve()):
                raise InputError(f"{path} would overwrite or lie inside {other}. Choose another --out.")
    output_store(out.parent).require_free(_file_names(out) if labelled else _file_names(out)[:2])


def _allowed(seen: dict[str, set[str]], allow_seen: bool) -> set[str]:
    if seen and not allow_seen:
        heading = "The run was trained on these patients. Leave them out, or score them anyway with --allow-seen:"
        raise InputError(bullets(heading, (f"{reason}: {truncated_list(sorted(who))}" for reason, who in seen.items())))
    return set().union(*seen.values())


def _metrics(patients: pd.DataFrame, target: Target, config: Config, warning: str) -> pd.DataFrame | None:
    if "label" not in patients:
        return None
    metrics = metrics_table(Predictions.of(patients.assign(repeat=0, fold=0), target), config.ece_bins, config.seed)
    metrics = metrics[metrics["metric"] != "auroc_per_fold"].reset_index(drop=True)
    return metrics.assign(note=warning) if warning else metrics


def _write(tables: Sequence[pd.DataFrame | None], page: bytes | None, out: Path, progress: Progress) -> None:
    store = output_store(out.parent)
    contents = [*(None if table is None else as_csv(table) for table in tables), page]
    for name, content in zip(_file_names(out), contents, strict=True):
        if content is None:
            store.remove(name)  # of other patients
        else:
            store.write(name, content)
            progress.say(f"Wrote {store.path(name)}")
