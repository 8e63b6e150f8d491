"""`cvrunner predict`: scores new patients with a finished run or an exported model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.commands.predict.new_patients import require_reading_keys
from cvrunner.commands.predict.scoring import PredictOptions, Scorer
from cvrunner.config.config import Config
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.model_ids import find_model
from cvrunner.core.phrases import counted
from cvrunner.core.progress import Progress
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import Predictions, with_decisions
from cvrunner.report.page import html_page
from cvrunner.report.validation.contents import validation_contents
from cvrunner.report.validation.results import Validation, published
from cvrunner.report.validation.summary import main_figures
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.model_file import open_model
from cvrunner.runs.ownership import output_store
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class Prediction:
    """docs/predicting.md explains the columns. `metrics` is None without labels."""

    patients: pd.DataFrame
    images: pd.DataFrame
    metrics: pd.DataFrame | None


def predict(
    path: Path,
    data: Path | pd.DataFrame,
    out: Path | None,
    options: PredictOptions,
    reading: dict[str, Any],
    progress: Progress,
) -> Prediction:
    require_reading_keys(reading, "predict")
    model = open_model(path)
    record = model.record
    named = [find_model(text, model.models, record.primary) for text in options.methods]
    scorer = Scorer(model, [each for each in model.models if each in named] or model.models, options)
    new = scorer.read(data, reading)
    if out:
        _require_free(out, bool(new.labelled), data, RunFolder(path))
    for line in (*new.describe(record.config), *([f"Warning: {model.unchecked}"] if model.unchecked else [])):
        progress.say(line)

    scored, target = scorer.score(new, progress), new.everyone.target
    patients, images = scored.patients, scored.images
    if target != record.target:
        patients, images = with_decisions(_of_other_class(patients), target), _of_other_class(images)
    if options.allow_seen:
        patients = patients.assign(seen=patients["patient"].isin(scored.seen))
    warning = f"{counted(len(scored.seen), 'patient')} took part in training, so this is no external validation"
    if scored.seen:
        progress.say(f"Warning: {warning}.")
    metrics = _metrics(patients, target, record.config, warning if scored.seen else "")
    prediction = Prediction(published(patients, target.published_new, target), images, metrics)
    validation = Validation.of(model, [scored], scorer.members) if scored.labelled else None
    for line in main_figures(validation) if validation else ():
        progress.say(line)
    if out:
        page = html_page(validation_contents(validation, record.config.figures)) if validation else None
        _write([prediction.patients, None if new.everyone.is_table_alone else images, metrics], page, out, progress)
    return prediction


def _of_other_class(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of two classes with the other one as positive."""
    turned = {name: 1 - table[name] for name in ("label", "probability", "threshold", "decision") if name in table}
    return table.assign(**turned)


def _file_names(out: Path) -> list[str]:
    return [out.name, f"{out.stem}-images.csv", f"{out.stem}-metrics.csv", f"{out.stem}-report.html"]


def _require_free(out: Path, labelled: bool, data: Path | pd.DataFrame, folder: RunFolder) -> None:
    if out.suffix.lower() != ".csv" or buckets.is_dir(out):
        raise InputError(f"--out {out} must name a .csv file.")
    taken = [folder.report.path(), folder.path / "splits.csv", folder.path / "duplicates.csv"]
    for path in map(out.with_name, _file_names(out)):
        for other in (*taken, *([data] if isinstance(data, Path) else [])):
            if path.resolve().is_relative_to(other.resolve()):
                raise InputError(f"{path} would overwrite or lie inside {other}. Choose another --out.")
    output_store(out.parent).require_free(_file_names(out) if labelled else _file_names(out)[:2])


def _metrics(patients: pd.DataFrame, target: Target, config: Config, warning: str) -> pd.DataFrame | None:
    if "label" not in patients:
        return None
    labelled = patients.dropna(subset="label").assign(repeat=0, fold=0)
    metrics = metrics_table(Predictions.of(labelled, target), config.ece_bins, config.seed)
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
