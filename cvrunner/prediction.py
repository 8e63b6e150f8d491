"""`cvrunner predict`: scores new patients with a run's stored members, temperatures and aggregators."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

from cvrunner import inputs
from cvrunner.aggregation.decisions import THRESHOLD
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.methods import series_of
from cvrunner.cohort.labels import SIDE
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.table import NO_MAGNIFICATION, Cohort
from cvrunner.config import Config, load_config
from cvrunner.errors import InputError, bullets, counted, some
from cvrunner.evaluation.comparisons import find_series
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.files import as_csv
from cvrunner.progress import Progress
from cvrunner.report.stored import StoredRun, read_run
from cvrunner.run_folder import RunFolder, output_folder
from cvrunner.training.finetune import logits_from
from cvrunner.training.frozen import embed, probe_logits
from cvrunner.training.recipe import Backbone
from cvrunner.training.store import ImageStore

# What may differ between the run's table and the new one
READING_KEYS = (
    "image_root",
    "positive",
    *(f"{role}_column" for role in ("image", "patient", "label", "magnification", "group")),
)

Fold = dict[str, Any]  # as in run.json


@dataclass(frozen=True)
class Prediction:
    """docs/your-data.md explains the columns. `metrics` is None without labels."""

    patients: pd.DataFrame
    images: pd.DataFrame
    metrics: pd.DataFrame | None


def predict(
    folder: RunFolder,
    data: Path | pd.DataFrame,
    out: Path | None,
    methods: list[str],
    allow_seen: bool,
    reading: dict[str, Any],
    progress: Progress,
) -> Prediction:
    run = read_run(folder)
    record, config = run.record, _config(run, reading)
    _require_free(out, data, folder)
    series = series_of(list(record["backbones"]), config.methods, config.select == "validation")
    wanted = [find_series(text, series, record["primary"]) for text in methods] or series
    folds = _usable_folds(run, folder, config)
    cohort = _read(run, data, config)
    if out:
        names = [path.name for path in _files(out)]
        output_folder(out.parent).require_free(names if "label" in cohort.images else names[:2])
    for line in cohort.describe():
        progress.say(line)

    with TemporaryDirectory() as temporary:
        pixels = inputs.store_images(cohort, config, RunFolder(Path(temporary)), record["bit_depth"])
        images = cohort.images.assign(pixel_hash=[look.pixel_hash for look in pixels.looks])
        seen = _seen_patients(run, folds, images, allow_seen)
        progress.say(f"Scoring with {counted(sum(len(fold['fits']) for fold in folds), 'member')}.")
        logits = _scorer(run, folder, pixels.open(), config.frozen)
        patients, per_image = _aggregate(run, folder, folds, images, logits, series)

    patients = patients[[pair in wanted for pair in zip(patients["backbone"], patients["method"], strict=True)]]
    patients = patients.reset_index(drop=True).assign(
        **({"seen": lambda rows: rows["patient"].isin(seen)} if allow_seen else {})
    )
    metrics = None
    if "label" in patients:
        metrics = metrics_table(Predictions.of(patients.assign(repeat=0, fold=0)), config.ece_bins, config.seed)
        metrics = metrics[metrics["metric"] != "auroc_per_fold"].reset_index(drop=True)
    if seen:
        warning = f"{counted(len(seen), 'patient')} took part in training, so this is no external validation"
        progress.say(f"Warning: {warning}.")
        metrics = metrics if metrics is None else metrics.assign(note=warning)
    for path, table in zip(_files(out), (patients, per_image, metrics), strict=False):
        if table is None:
            output_folder(path.parent).remove(path.name)  # of other patients
        else:
            output_folder(path.parent).write(path.name, as_csv(table))
            progress.say(f"Wrote {path}")
    return Prediction(patients, per_image, metrics)


def _files(out: Path | None) -> list[Path]:
    return [out, *(out.with_name(f"{out.stem}-{kind}.csv") for kind in ("images", "metrics"))] if out else []


def _require_free(out: Path | None, data: Path | pd.DataFrame, folder: RunFolder) -> None:
    if out and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise InputError(f"--out {out} must name a .csv file.")
    taken = [folder.report, folder.path / "splits.csv", folder.path / "duplicates.csv"]
    for path in _files(out):
        for other in (*taken, *([data] if isinstance(data, Path) else [])):
            if path.resolve().is_relative_to(other.resolve()):
                raise InputError(f"{path} would overwrite or lie inside {other}. Choose another --out.")


def _config(run: StoredRun, reading: dict[str, Any]) -> Config:
    """The run's settings. The new table is read as the run's was, unless `reading` says otherwise."""
    if unknown := set(reading) - set(READING_KEYS):
        raise InputError(f"predict does not take {some(sorted(unknown))}; it takes {', '.join(READING_KEYS)}.")
    given = {key: value for key, value in reading.items() if value is not None}
    return load_config(**run.record["config"] | {"image_root": None} | given)


def _read(run: StoredRun, data: Path | pd.DataFrame, config: Config) -> Cohort:
    levels = ("patient",) if run.magnifications == [NO_MAGNIFICATION] else ("patient", "magnification")
    # New patients need not have a label or a group, whatever the run's table called those columns.
    known = run.record.get("label_words", [])
    reading = replace(inputs.reading_of(config), group_by="group", known_labels=known, may_lack=("label", "group"))
    cohort = read_cohort(data, reading, [levels, ("label", *levels)])
    if new := set(cohort.images["magnification"]) - set(run.magnifications):
        raise InputError(
            f"The run knows the magnifications {some(run.magnifications)}, but the new images have {some(sorted(new))}."
        )
    if known and (new := set(cohort.label_words) - {*known, *SIDE, *config.positive}):
        cohort = replace(cohort, notes=[*cohort.notes, f"The run has not seen these labels: {some(sorted(new))}."])
    return cohort


def _usable_folds(run: StoredRun, folder: RunFolder, config: Config) -> list[Fold]:
    """The folds of every repeat whose members all kept their weights."""
    folds = run.record["folds"]
    kept = cache(folder.has_weights)
    lacking = {fold["repeat"] for fold in folds for member in fold["fits"] if not all(map(kept, member.values()))}
    digests = [facts["digest"] for facts in run.record["backbones"].values()] if config.frozen else []
    usable = [fold for fold in folds if fold["repeat"] not in lacking]
    if not usable or not all(map(folder.has_backbone, digests)):
        raise InputError(
            f"{folder.path} lacks the weights to predict with. Repeat its command with `keep_weights: first_repeat`."
        )
    return usable


def _seen_patients(run: StoredRun, folds: list[Fold], images: pd.DataFrame, allowed: bool) -> set[str]:
    """Those who trained or calibrated a member, under their own id, their group's, or with the same pixels."""
    splits = run.splits[run.splits["repeat"].isin([fold["repeat"] for fold in folds])]
    trained = run.images[run.images["patient"].isin(splits.loc[splits["role"] != "test", "patient"])]
    known = {column: set(trained[column]) for column in ("patient", "group", "pixel_hash")}
    known["group"] |= {part for group in known["group"] for part in group.split("+")}  # of groups that were joined
    reasons, seen = [], set[str]()
    for column, reason in (("patient", "by id"), ("group", "by their group"), ("pixel_hash", "by an image's pixels")):
        if new := set(images.loc[images[column].isin(known[column]), "patient"]) - seen:
            reasons.append(f"{reason}: {some(sorted(new))}")
            seen |= new
    if seen and not allowed:
        heading = "The run was trained on these patients. Leave them out, or score them anyway with --allow-seen:"
        raise InputError(bullets(heading, reasons))
    return seen


def _scorer(run: StoredRun, folder: RunFolder, store: ImageStore, frozen: bool) -> Callable[[str, str], np.ndarray]:
    """From a backbone's name and a fit's key to the logit of every image."""
    gpu, rows = torch.cuda.is_available(), np.arange(len(store))
    precision = "fp32" if run.record["precision"] == "fp16" and not gpu else run.record["precision"]
    backbones = {name: Backbone(**facts) for name, facts in run.record["backbones"].items()}

    @cache
    def features(name: str) -> np.ndarray:
        return embed(backbones[name], precision, rows, store, folder.backbone(backbones[name].digest), gpu)

    @cache
    def logits(name: str, key: str) -> np.ndarray:
        if frozen:
            return probe_logits(features(name), folder.weights(key)).astype(np.float64)
        return logits_from(backbones[name], precision, folder.weights(key), store, rows, gpu).astype(np.float64)

    return logits


def _aggregate(
    run: StoredRun,
    folder: RunFolder,
    folds: list[Fold],
    images: pd.DataFrame,
    logits_of: Callable[[str, str], np.ndarray],
    series: list[tuple[str, str]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As for held-out patients: each member is calibrated and aggregated alone, and the members are averaged."""
    who = images.filter(["patient", "group", "label"]).drop_duplicates().sort_values("patient")
    patient = pd.Index(who["patient"]).get_indexer(images["patient"])
    magnification = pd.Index(run.magnifications).get_indexer(images["magnification"])
    bags, scores, weights = Bags(patient, magnification, len(who), len(run.magnifications)), [], []
    for fold in folds:
        fitted = folder.aggregators(fold["name"], series)
        for member in fold["fits"]:
            logits = {name: logits_of(name, key) for name, key in member.items()}
            scores.append(fitted.score(bags, logits))
            evidence = fitted.evidence(fitted.primary, bags, logits)
            weights.append({"probability": evidence.p} | fitted.attention(evidence))

    tables = []
    for backbone, method in series:
        members = pd.DataFrame([own[backbone, method] for own in scores])
        p, spread = members.mean().to_numpy(), members.std().to_numpy()
        decision = (p >= THRESHOLD).astype(int)
        tables.append(who.assign(backbone=backbone, method=method, probability=p, decision=decision, spread=spread))
    means = {column: np.mean([own[column] for own in weights], axis=0) for column in weights[0]}
    return pd.concat(tables), images[["image", "patient", "magnification"]].assign(**means)
