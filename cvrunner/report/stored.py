"""Reads a finished run back from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.cohort.table import data_fingerprint, ordered_magnifications, patients_of
from cvrunner.errors import InputError, some
from cvrunner.evaluation.predictions import COLUMNS
from cvrunner.run_folder import RunFolder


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

    @property
    def magnifications(self) -> list[str]:
        return ordered_magnifications(self.images["magnification"])

    def fits_of(self, backbone: str) -> list[dict[str, Any]]:
        keys = dict.fromkeys(member[backbone] for fold in self.record["folds"] for member in fold["fits"])
        return [self.fits[key] for key in keys if key in self.fits]

    def patients(self, role: str) -> pd.DataFrame:
        return self.probabilities.loc[self.probabilities["role"] == role, COLUMNS].reset_index(drop=True)


def read_run(folder: RunFolder) -> StoredRun:
    record, images, splits = folder.require_record(), folder.images(), folder.splits()
    if images is None or splits is None or data_fingerprint(images) != record["data_fingerprint"]:
        raise InputError(f"{folder.path} has lost its images.parquet or splits.parquet. Repeat the run's command.")
    magnifications = ordered_magnifications(images["magnification"])
    probabilities, predictions, temperatures, weights, missing = [], [], [], [], []
    for fold in record["folds"]:
        place = {"repeat": fold["repeat"], "fold": fold["fold"]}
        if not (facts := folder.fold_facts(fold["name"])):
            missing.append(f"repeat {fold['repeat']} fold {fold['fold']}")
            continue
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
        (label, name): folder.example(label, position)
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
    )
