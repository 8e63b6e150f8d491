"""Reads a finished run back from its folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.cohort.table import data_fingerprint, naturally_sorted, patients_of
from cvrunner.errors import InputError, some
from cvrunner.evaluation.predictions import COLUMNS
from cvrunner.run_folder import RunFolder

SEARCHABLE = ("learning_rate", "weight_decay", "augmentation_strength", "probe_c")


@dataclass(frozen=True)
class StoredRun:
    record: dict[str, Any]
    images: pd.DataFrame
    splits: pd.DataFrame
    probabilities: pd.DataFrame  # COLUMNS and role
    image_predictions: pd.DataFrame  # repeat, fold, and the columns of a fold's images.parquet
    temperatures: pd.DataFrame  # repeat, fold, backbone, temperature, rank (primary, secondary or blank)
    magnification_weights: pd.DataFrame  # repeat, fold, backbone, magnification, weight
    fits: dict[str, dict[str, Any]]  # the fit.json of each fit that still has one
    examples: dict[tuple[int, str], Path]  # by label and magnification
    trials: pd.DataFrame  # repeat, fold, backbone, trial, the searched settings, epochs, nll, state, winner, error

    @property
    def search_space(self) -> dict[str, tuple[str, list[float]]]:
        block = self.record["config"].get("search") or {}
        ranges = {name: block[name] for name in SEARCHABLE if block.get(name)}
        return {name: (kind, values) for name, own in ranges.items() for kind, values in own.items() if values}

    @property
    def magnifications(self) -> list[str]:
        return naturally_sorted(self.images["magnification"])

    @property
    def contrasted_magnifications(self) -> list[str]:
        """None of them where there is only one, which would repeat the totals."""
        return self.magnifications if len(self.magnifications) > 1 else []

    def fits_of(self, backbone: str) -> list[dict[str, Any]]:
        keys = dict.fromkeys(member[backbone] for fold in self.record["folds"] for member in fold["fits"])
        return [self.fits[key] for key in keys if key in self.fits]

    def patients(self, role: str) -> pd.DataFrame:
        return self.probabilities.loc[self.probabilities["role"] == role, COLUMNS].reset_index(drop=True)


def read_run(folder: RunFolder) -> StoredRun:
    record, images, splits = folder.require_record(), folder.images(), folder.splits()
    if images is None or splits is None or data_fingerprint(images) != record["data_fingerprint"]:
        raise InputError(f"{folder.path} has lost its images.parquet or splits.parquet. Repeat the run's command.")
    magnifications = naturally_sorted(images["magnification"])
    probabilities, predictions, temperatures, weights, trials, missing = [], [], [], [], [], []
    for fold in record["folds"]:
        place = {"repeat": fold["repeat"], "fold": fold["fold"]}
        searches = {backbone: folder.search(key) for backbone, key in fold.get("searches", {}).items()}
        if not (facts := folder.fold_facts(fold["name"])) or not all(searches.values()):
            missing.append(f"repeat {fold['repeat']} fold {fold['fold']}")
            continue
        trials += [place | {"backbone": name} | row for name, search in searches.items() for row in _trials(search)]
        patient_rows, image_rows = folder.fold_tables(fold["name"])
        probabilities.append(patient_rows.assign(**place))
        predictions.append(image_rows.assign(**place))
        ranks = {facts["secondary"]: "secondary", facts["primary"]: "primary"}
        for backbone, temperature in facts["temperatures"].items():
            own = place | {"backbone": backbone}
            temperatures.append(own | {"temperature": temperature, "rank": ranks.get(backbone, "")})
            for name, weight in zip(magnifications, facts["magnification_weights"][backbone], strict=True):
                weights.append(own | {"magnification": name, "weight": weight})
    if missing:
        raise InputError(
            f"{folder.path} is not complete: {some(missing, 5)} unfinished or damaged. Repeat the run's command."
        )
    keys = dict.fromkeys(key for fold in record["folds"] for member in fold["fits"] for key in member.values())
    examples = {
        (label, name): folder.store.path(folder.example(label, position))
        for label in (0, 1)
        for position, name in enumerate(magnifications)
    }
    return StoredRun(
        record,
        images,
        splits,
        pd.concat(probabilities, ignore_index=True).join(patients_of(images).set_index("patient"), on="patient"),
        pd.concat(predictions, ignore_index=True),
        pd.DataFrame(temperatures),
        pd.DataFrame(weights),
        {key: facts for key in keys if (facts := folder.fit_facts(key))},
        {place: path for place, path in examples.items() if path.exists()},
        pd.DataFrame(trials),
    )


def _trials(search: Any) -> Iterator[dict[str, Any]]:
    for number, trial in enumerate(search["trials"]):
        epochs, nll = trial["rungs"][-1] if trial["rungs"] else (0, float("nan"))
        outcome = {"state": trial["state"], "winner": number == search["winner"], "error": trial["error"]}
        yield {"trial": number, **trial["settings"], "epochs": epochs, "nll": nll, **outcome}
