"""Reads and writes a run's finished results, each in its stored form."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.fold_result import FoldResult
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import STORED, explain
from cvrunner.config.targets import TARGETS_FOLDER
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet, table_files
from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import truncated_list
from cvrunner.core.store import CHECKSUM_FILE, Store, is_intact, read_verified, write_with_checksums
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.shift import Moments
from cvrunner.models.fit import FitResult, FittedModel
from cvrunner.runs.legacy.upgrade import upgraded
from cvrunner.runs.ownership import (
    BENCHMARK_FILE,
    FEATURES_FILE,
    PATIENT_COLUMNS_FILE,
    PLAN_FILES,
    claim_run_folder,
    run_store,
)
from cvrunner.runs.record import FORMAT_VERSION, RunRecord
from cvrunner.runs.scratch import Scratch
from cvrunner.targets.interface import Target

WEIGHTS = "weights.safetensors"
ERROR_NAME = re.compile(r"errors/\d-(\d+)\.jpg")
FOLD_FILES = ("patients.parquet", "images.parquet", "aggregators.safetensors", "fold.json")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def store(self) -> Store:
        return run_store(self.path)

    @property
    def scratch(self) -> Scratch:
        return Scratch(self.store / "scratch", self.shared.path if self.store.is_in_bucket else self.path)

    @property
    def report(self) -> Store:
        return self.store / "report"

    @property
    def examples(self) -> Store:
        return self.store / "examples"

    @property
    def is_benchmark(self) -> bool:
        return self.store.exists(BENCHMARK_FILE) and bool(self.store.owned([BENCHMARK_FILE]))

    @property
    def shared(self) -> "RunFolder":
        """This is the folder of the benchmark whose target it is, or else itself."""
        above = self.path.resolve().parent
        return home if above.name == TARGETS_FOLDER and (home := RunFolder(above.parent)).is_benchmark else self

    @property
    def backbones(self) -> Store:
        return self.shared.store / "backbones"

    def reports(self) -> list[Store]:
        """Returns the folders of this plan's report, and of the reports of earlier plans."""
        earlier = {name.partition("/")[0] for name in (self.store / "earlier").names()}
        return [self.report, *(self.store / f"earlier/{identity}/report" for identity in sorted(earlier))]

    @contextmanager
    def claimed(self, writes: Iterable[str] = ()) -> Iterator[None]:
        """Locks the folder for one command, unless a run's own files or `writes` would replace a user's."""
        writes = list(writes)
        if previous := self.record():
            moved = [*PLAN_FILES, *(name for name in writes if name.startswith("report/"))]
            writes += [f"earlier/{previous.identity}/{name}" for name in moved]
        claim_run_folder(self.store, writes)
        with self.scratch.lock():
            self.fetch_results()
            yield

    def fetch_results(self) -> None:
        """Downloads a bucket's results side by side, which saves time. Weights wait until they are read."""
        for store in (self.store / name for name in ("fits", "folds", "refits", "searches") if self.store.is_in_bucket):
            store.fetch(name for name in store.names() if not name.endswith(WEIGHTS))

    # The plan

    def record(self) -> RunRecord | None:
        """Returns run.json in today's format, or None if it is missing or cut short."""
        record = from_json(self.store.read("run.json"))
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} was written by a newer cvrunner (format {record['format_version']}; this one reads up "
                f"to {FORMAT_VERSION}). Upgrade cvrunner to open it."
            )
        try:
            if record["format_version"] < FORMAT_VERSION:
                return upgraded(record)
            return RunRecord.model_validate(record, context=STORED)
        except (ValidationError, KeyError, TypeError) as error:
            cause = explain(error.errors()[0]) if isinstance(error, ValidationError) else f"it lacks {error}"
            raise InputError(f"{self.path / 'run.json'} is not of a run that this cvrunner can open: {cause}") from None

    def require_record(self) -> RunRecord:
        if record := self.record():
            return record
        if self.is_benchmark:
            targets = (self.path / TARGETS_FOLDER / name for name in buckets.names_in(self.path / TARGETS_FOLDER))
            runs = [target for target in targets if buckets.exists(target / "run.json")]
            raise InputError(f"{self.path} holds several targets. Name the folder of one: {truncated_list(runs)}.")
        raise InputError(f"{self.path} holds no readable run.json. If a run began there, repeat its command.")

    def images(self) -> pd.DataFrame | None:
        return from_parquet(self.store.read("images.parquet"))

    def splits(self) -> pd.DataFrame | None:
        return from_parquet(self.store.read("splits.parquet"))

    def duplicates(self) -> pd.DataFrame | None:
        return from_parquet(self.store.read("duplicates.parquet"))

    def patient_columns(self) -> pd.DataFrame | None:
        return from_parquet(self.store.read(PATIENT_COLUMNS_FILE))

    def write_cohort(self, cohort: Cohort, splits: pd.DataFrame, duplicates: pd.DataFrame) -> None:
        # A benchmark's one splits.csv serves all its targets.
        of_splits = table_files("splits", splits) if self.shared is self else {"splits.parquet": as_parquet(splits)}
        self.store.write_all(of_splits | table_files("duplicates", duplicates))
        self.store.write("images.parquet", as_parquet(cohort.images))
        if cohort.patient_columns is None:
            self.store.remove(PATIENT_COLUMNS_FILE)
        else:
            self.store.write(PATIENT_COLUMNS_FILE, as_parquet(cohort.patient_columns))

    def write_plan(self, record: RunRecord, cohort: Cohort, splits: pd.DataFrame, duplicates: pd.DataFrame) -> None:
        """Writes the plan. A report of other settings moves to `earlier/`, so it is neither lost nor mistaken."""
        previous = self.record()
        if previous and previous.identity != record.identity and (written := self.report.owned(self.report.names())):
            earlier = self.store / f"earlier/{previous.identity}"
            (earlier / "report").clear()
            for name in (*self.store.owned(PLAN_FILES), *(f"report/{name}" for name in written)):
                earlier.write(name, self.store.read(name) or b"")
            self.report.clear()
        self.write_cohort(cohort, splits, duplicates)
        self.write_record(record)

    def write_feature_moments(self, moments: list[Moments]) -> None:
        if moments:
            self.store.write(FEATURES_FILE, as_json([each.model_dump() for each in moments], indented=False))
        else:
            self.store.remove(FEATURES_FILE)

    def feature_moments(self) -> list[Moments]:
        """Returns the means and deviations of the cohort's stored features. An earlier release kept none."""
        is_ours = self.store.owned([FEATURES_FILE])
        return [Moments(**each) for each in from_json(self.store.read(FEATURES_FILE))] if is_ours else []

    def write_record(self, record: RunRecord) -> None:
        self.store.write("run.json", as_json(record.model_dump(mode="json")))

    def has_started(self, key: str) -> bool:
        """Returns whether the fit or the search of this key has stored any work."""
        finished = any(self.store.exists(f"{kind}/{key}/{CHECKSUM_FILE}") for kind in ("fits", "searches"))
        return finished or self.scratch.has_started(key)

    def has_folds(self) -> bool:
        return bool((self.store / "folds").names())

    # Fits

    def _fit(self, key: str) -> Store:
        return self.store / f"fits/{key}"

    def save_fit(self, key: str, result: FitResult, row_hashes: pd.Series, target: Target) -> None:
        logits = pd.DataFrame({"pixel_hash": row_hashes, **target.columns("logit", result.logits)})
        logits = logits.dropna().drop_duplicates("pixel_hash")
        files = {"logits.parquet": as_parquet(logits), "fit.json": as_json({**result.facts, "history": result.history})}
        write_with_checksums(self._fit(key), files | ({WEIGHTS: result.weights} if result.weights else {}))
        self.scratch.drop_checkpoint(key)

    def logits(self, key: str, row_hashes: pd.Series, target: Target) -> np.ndarray | None:
        """Returns the (rows, width) logits, or None unless the fit has predicted each of these rows."""
        table = from_parquet(read_verified(self._fit(key), "logits.parquet"))
        if table is None:
            return None
        found = target.values(table.set_index("pixel_hash").reindex(row_hashes), "logit")
        return None if np.isnan(found).any() else found

    def fit_facts(self, key: str) -> dict[str, Any] | None:
        return from_json(read_verified(self._fit(key), "fit.json"))

    def save_joint_weights(self, key: str, weights: bytes) -> None:
        write_with_checksums(self.shared._fit(key), {WEIGHTS: weights})

    def has_weights(self, key: str) -> bool:
        return is_intact(self._weights_of(key)[0], WEIGHTS)

    def weights(self, key: str) -> bytes:
        return self._weights_of(key)[0].read(WEIGHTS) or b""

    def fitted(self, key: str, settings: Any, precision: str, target: Target) -> FittedModel:
        return FittedModel(settings, precision, target, self.weights(key), **self._weights_of(key)[1])

    def outputs(self, key: str) -> dict[str, int]:
        """Returns which outputs of a joint fit are this target's, as `FittedModel` takes them. Any other has none."""
        return self._weights_of(key)[1]

    def _weights_of(self, key: str) -> tuple[Store, dict[str, int]]:
        """Returns where a fit's weights lie, and for a joint fit which of its outputs are this target's."""
        joint = (self.fit_facts(key) or {}).get("joint")
        return (self.shared._fit(joint.pop("weights")), joint) if joint else (self._fit(key), {})

    # Searches

    def save_search(self, key: str, search: dict[str, Any]) -> None:
        write_with_checksums(self.store / f"searches/{key}", {"search.json": as_json(search)})
        self.scratch.drop_search_scores(key)

    def search(self, key: str) -> dict[str, Any] | None:
        """Returns a search's trials and the number of its winner, or None until it has one."""
        return from_json(read_verified(self.store / f"searches/{key}", "search.json"))

    def winner(self, key: str) -> dict[str, float] | None:
        search = self.search(key)
        return search and search["trials"][search["winner"]]["settings"]

    # The starting weights of frozen backbones

    def has_backbone(self, digest: str) -> bool:
        return self.backbones.fingerprint(f"{digest}.safetensors") == digest

    def backbone(self, digest: str) -> bytes:
        return self.backbones.read(f"{digest}.safetensors") or b""

    def save_backbone(self, digest: str, weights: bytes) -> None:
        self.backbones.write(f"{digest}.safetensors", weights)

    # Folds

    def _fold(self, name: str) -> Store:
        return self.store / f"folds/{name}"

    def save_fold(self, name: str, result: FoldResult, units: pd.DataFrame, logits: str) -> None:
        """Stores a fold's results. `logits` is a fingerprint of the logits that it was fitted on."""
        facts, arrays = result.predictor.save()
        rows = result.patients["patient"]
        named = result.patients.assign(**{name: units[name].to_numpy()[rows] for name in unit_columns(units)})
        # Indenting the coefficients of thousands of columns takes longer than fitting them.
        stated = as_json(facts | {"logits": logits}, indented="columns" not in facts)
        contents = as_parquet(named), as_parquet(result.images), arrays, stated
        write_with_checksums(self._fold(name), dict(zip(FOLD_FILES, contents, strict=True)))

    def fold_facts(self, name: str) -> dict[str, Any] | None:
        """Returns a fold's fold.json, or None unless all of its files are intact."""
        return from_json(self._fold(name).read("fold.json")) if is_intact(self._fold(name), *FOLD_FILES) else None

    def predictor(self, name: str, models: list[ModelId], target: Target) -> FoldPredictor:
        """Returns what an intact fold fitted for these models."""
        fold = self._fold(name)
        return FoldPredictor.load(
            from_json(fold.read("fold.json")), fold.read("aggregators.safetensors") or b"", models, target
        )

    def fold_tables(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Returns the patient probabilities and the image predictions of an intact fold."""
        fold = self._fold(name)
        return from_parquet(fold.read("patients.parquet")), from_parquet(fold.read("images.parquet"))


def example_name(label: int, magnification: int) -> str:
    return f"{label}-{magnification}.jpg"


def error_name(rank: int, image: int) -> str:
    """Returns the name of a misclassified image's thumbnail. `image` is its row of the cohort."""
    return f"errors/{rank}-{image}.jpg"
