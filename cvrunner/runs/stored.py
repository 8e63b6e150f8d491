"""Reads a finished run back from its folder."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cvrunner.cohort.cohort import data_fingerprint
from cvrunner.core.errors import InputError
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.phrases import some
from cvrunner.core.units import unit_columns, units_of
from cvrunner.evaluation.aligned import PATIENT_COLUMNS
from cvrunner.runs.folder import RunFolder, example_name
from cvrunner.runs.record import RunRecord
from cvrunner.runs.upgrade import with_sites_not_called_unit


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    images: pd.DataFrame
    splits: pd.DataFrame
    probabilities: pd.DataFrame  # PATIENT_COLUMNS and role
    image_predictions: pd.DataFrame  # repeat, fold, and the columns of a fold's images.parquet
    temperatures: pd.DataFrame  # repeat, fold, backbone, temperature, rank (primary, secondary or blank)
    magnification_weights: pd.DataFrame  # repeat, fold, backbone, magnification, weight
    fits: dict[str, dict[str, Any]]  # the fit.json of each fit that still has one
    examples: dict[tuple[int, str], bytes]  # JPEGs, by label and magnification
    trials: pd.DataFrame  # repeat, fold, backbone, trial, the searched settings, epochs, nll, state, winner, error
    # One row a unit: its ids, and as text or null each column of --patients, of an arm and of a subgroup
    columns: pd.DataFrame | None = None
    thresholds: pd.DataFrame = field(default_factory=pd.DataFrame)  # repeat, fold, backbone, method, threshold
    # The held-out probabilities at each share of a learning curve: those columns, share and training_groups
    curve: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def search_space(self) -> dict[str, tuple[str, list[float]]]:
        """Of all arms together."""
        return {name: values for arm in self.record.arms for name, values in self.search_space_of(arm).items()}

    def search_space_of(self, arm: str) -> dict[str, tuple[str, list[float]]]:
        search = self.record.config.of_arm(arm).search
        return search.space if search and arm in self.record.folds[0].searches else {}

    @property
    def magnifications(self) -> list[str]:
        return naturally_sorted(self.images["magnification"])

    @property
    def contrasted_magnifications(self) -> list[str]:
        """None of them where there is only one, which would repeat the totals."""
        return self.magnifications if len(self.magnifications) > 1 else []

    def fits_of(self, backbone: str) -> list[dict[str, Any]]:
        keys = dict.fromkeys(member[backbone] for fold in self.record.folds for member in fold.fits)
        return [self.fits[key] for key in keys if key in self.fits]

    def patients(self, role: str) -> pd.DataFrame:
        """`label` is the position of a class, and the probabilities are the outcome's `column_names`."""
        columns = [*PATIENT_COLUMNS[:-1], *self.record.outcome.column_names("probability")]
        return self.probabilities[self.probabilities["role"] == role].filter(columns).reset_index(drop=True)


def read_run(folder: RunFolder) -> StoredRun:
    record, images, splits = folder.require_record(), folder.images(), folder.splits()
    if images is None or splits is None or data_fingerprint(images) != record.data_fingerprint:
        raise InputError(f"{folder.path} has lost its images.parquet or splits.parquet. Repeat the run's command.")
    record, images = with_sites_not_called_unit(record, images)
    magnifications, ids = naturally_sorted(images["magnification"]), unit_columns(images)
    probabilities, predictions, temperatures, weights, trials, missing = [], [], [], [], [], []
    for fold in record.folds:
        place = {"repeat": fold.repeat, "fold": fold.fold}
        searches = {backbone: folder.search(key) for backbone, key in fold.searches.items()}
        if not (facts := folder.fold_facts(fold.name)) or not all(searches.values()):
            missing.append(f"repeat {fold.repeat} fold {fold.fold}")
            continue
        trials += [place | {"backbone": name} | row for name, search in searches.items() for row in _trials(search)]
        patient_rows, image_rows = folder.fold_tables(fold.name)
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
    keys = dict.fromkeys(key for fold in record.folds for member in fold.fits for key in member.values())
    examples = {
        (label, name): folder.examples.read(example_name(label, position))
        for label in range(len(record.classes))
        for position, name in enumerate(magnifications)
    }
    return StoredRun(
        record,
        images,
        splits,
        pd.concat(probabilities, ignore_index=True).merge(units_of(images), on=ids, how="left"),
        pd.concat(predictions, ignore_index=True),
        pd.DataFrame(temperatures),
        pd.DataFrame(weights),
        {key: facts for key in keys if (facts := folder.fit_facts(key))},
        {place: picture for place, picture in examples.items() if picture},
        pd.DataFrame(trials),
    )


def _trials(search: Any) -> Iterator[dict[str, Any]]:
    for number, trial in enumerate(search["trials"]):
        epochs, nll = trial["rungs"][-1] if trial["rungs"] else (0, float("nan"))
        outcome = {"state": trial["state"], "winner": number == search["winner"], "error": trial["error"]}
        yield {"trial": number, **trial["settings"], "epochs": epochs, "nll": nll, **outcome}
