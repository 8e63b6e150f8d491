"""Every path of a run folder, and the form of what is stored there. docs/run-folder.md describes the format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from safetensors.numpy import load_file, save

from cvrunner.aggregation.evidence import Parameters
from cvrunner.aggregation.fold import Aggregators, Series
from cvrunner.aggregation.tables import FoldResult
from cvrunner.errors import InputError, some
from cvrunner.files import SEAL, as_json, as_parquet, intact, read_json, table_names, write_sealed, write_table
from cvrunner.fingerprint import file_fingerprint
from cvrunner.store import Store
from cvrunner.training.recipe import FitResult
from cvrunner.unlisted import unlisted_files

FORMAT_VERSION = 1

FIT_FILES = ("logits.parquet", "fit.json")
WEIGHTS = "weights.safetensors"
SEARCH = "search.json"
FOLD_FILES = ("patients.parquet", "images.parquet", "aggregators.safetensors", "fold.json")
PLAN_FILES = ("run.json", "images.parquet", "splits.csv", "splits.parquet")
FOLDERS = ("report", "examples", "scratch", "fits", "folds", "searches", "backbones", "earlier")

KEY = "[0-9a-f]{20}"
# In a run folder only cvrunner makes these names. They stay its own when damaged, so that their work can be redone.
NAMED_BY_CONTENT = re.compile(
    rf"fits/{KEY}/(logits\.parquet|fit\.json|weights\.safetensors|seal\.json)"
    rf"|folds/r\d+-f\d+-{KEY}/((patients|images)\.parquet|aggregators\.safetensors|(fold|seal)\.json)"
    rf"|searches/{KEY}/(search|seal)\.json|backbones/{KEY}\.safetensors|scratch/searches/{KEY}\.json"
    rf"|scratch/checkpoints/{KEY}(-\d+)?/\.?(state\.pt|seal\.json)(\.partial)?"
    rf"|scratch/inputs/\.?((images|reserve|weights|features)-{KEY}(\.safetensors|\.npy)?)(\.partial)?"
)
# These keep their first key even when cut short.
OPENINGS = {"run.json": rb'\{\s*"format_version"', "status.json": rb'\{\s*"state"'}


def _recognises(name: str, first_bytes: bytes) -> bool:
    if name in OPENINGS:
        return bool(re.match(OPENINGS[name], first_bytes))
    return not first_bytes if name == "scratch/lock" else bool(NAMED_BY_CONTENT.fullmatch(name))


def output_folder(path: Path) -> Store:
    """For the results of a command that makes no run."""
    return Store(path, inherited=unlisted_files)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def store(self) -> Store:
        return Store(self.path, _recognises, unlisted_files)

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def report(self) -> Path:
        return self.path / "report"

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def inputs(self) -> Store:
        """Decoded images and starting weights; removed when a command ends."""
        return self.store / "scratch/inputs"

    @property
    def checkpoints(self) -> Path:
        return self.scratch / "checkpoints"

    def example(self, label: int, magnification: int) -> str:
        return f"examples/{label}-{magnification}.jpg"

    def fit(self, key: str) -> Path:
        return self.path / "fits" / key

    def fold(self, name: str) -> Path:
        return self.path / "folds" / name

    # One command at a time

    @property
    def _lock(self) -> Path:
        return self.scratch / "lock"

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses a folder in which a run's own files, or these, would replace or lie among a user's."""
        store, own = self.store, [*PLAN_FILES, *table_names("duplicates"), "status.json", "scratch/lock"]
        if store.owned(["run.json", "status.json", "scratch/lock", "splits.parquet"]):
            self._adopt_what_was_cut_short()
        elif taken := [name for name in FOLDERS if store.exists(name)]:
            held = [f"{name}/{file}" for name in taken for file in (store / name).names()[:3]] or taken
            raise InputError(f"{self.path} is not a run folder, but holds {some(held)}. Choose another --out.")
        names = [*own, *names]
        if previous := self.record():
            kept = [name for name in names if name in PLAN_FILES or name.startswith("report/")]
            names += [f"earlier/{previous['identity']}/{name}" for name in kept]
        store.require_free(names)

    def _adopt_what_was_cut_short(self) -> None:
        for name in ("run.json", "status.json", "images.parquet", "splits.parquet"):
            content = self.store.read(name)
            if content == b"" or (content and content.startswith(b"PAR1") and not content.endswith(b"PAR1")):
                self.store.adopt(name)

    @contextmanager
    def locked(self, writes: Iterable[str] = ()) -> Iterator[None]:
        """The system frees this lock when its process dies, so a dead driver blocks nothing."""
        self.require_free(writes)
        try:
            # Waits a moment, because `status` holds the lock while it looks.
            held = FileLock(self._lock, preserve_lock_file=True).acquire(timeout=1)
        except Timeout:
            raise InputError(f"Another command is working in {self.path}. See `cvrunner status`.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with held:
            yield

    def is_live(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, preserve_lock_file=True).acquire(timeout=0):
                return False
        except Timeout:
            return True

    # The plan

    def record(self) -> dict[str, Any] | None:
        """The content of run.json; None if it is missing or damaged."""
        record = read_json(self.path / "run.json")
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} was written by a newer cvrunner (format {record['format_version']}; this one reads up "
                f"to {FORMAT_VERSION}). Upgrade cvrunner to open it."
            )
        return record

    def require_record(self) -> dict[str, Any]:
        if record := self.record():
            return record
        raise InputError(f"{self.path} holds no readable run.json. If a run began there, repeat its command.")

    def images(self) -> pd.DataFrame | None:
        return self._table("images.parquet")

    def splits(self) -> pd.DataFrame | None:
        return self._table("splits.parquet")

    def _table(self, name: str) -> pd.DataFrame | None:
        try:
            return pd.read_parquet(self.path / name)
        except (OSError, ValueError):
            return None

    def write_cohort(self, images: pd.DataFrame, splits: pd.DataFrame) -> None:
        write_table(self.store, "splits", splits)
        self.store.write("images.parquet", as_parquet(images))

    def write_duplicates(self, pairs: pd.DataFrame) -> None:
        write_table(self.store, "duplicates", pairs)

    def write_plan(self, record: dict[str, Any], images: pd.DataFrame, splits: pd.DataFrame) -> None:
        """A report of other settings moves to `earlier/`: it is neither lost nor taken for this plan's."""
        previous = self.record()
        report = self.store / "report"
        if previous and previous["identity"] != record["identity"] and (written := report.owned(report.names())):
            earlier = self.store / f"earlier/{previous['identity']}"
            (earlier / "report").clear()
            for name in (*self.store.owned(PLAN_FILES), *(f"report/{name}" for name in written)):
                earlier.write(name, self.store.path(name).read_bytes())
            report.clear()
        self.write_cohort(images, splits)
        self.store.write("run.json", as_json({"format_version": FORMAT_VERSION, **record}))

    # Fits

    def save_fit(self, key: str, result: FitResult, pixel_hashes: pd.Series) -> None:
        logits = pd.DataFrame({"pixel_hash": pixel_hashes, "logit": result.logits})
        logits = logits.dropna().drop_duplicates("pixel_hash")
        files = {"logits.parquet": as_parquet(logits), "fit.json": as_json({**result.facts, "history": result.history})}
        write_sealed(self.store / f"fits/{key}", files | ({WEIGHTS: result.weights} if result.weights else {}))
        self.drop_checkpoint(key)

    def logits(self, key: str, pixel_hashes: pd.Series) -> np.ndarray | None:
        """None unless the fit is whole and has predicted each of these images."""
        if not intact(self.fit(key), *FIT_FILES):
            return None
        logits = pd.read_parquet(self.fit(key) / "logits.parquet").set_index("pixel_hash")["logit"]
        found = logits.reindex(pixel_hashes).to_numpy()
        return None if np.isnan(found).any() else found

    def fit_facts(self, key: str) -> dict[str, Any] | None:
        return read_json(self.fit(key) / "fit.json") if intact(self.fit(key), "fit.json") else None

    def has_weights(self, key: str) -> bool:
        return intact(self.fit(key), WEIGHTS)

    def weights(self, key: str) -> bytes:
        return (self.fit(key) / WEIGHTS).read_bytes()

    def has_started(self, key: str) -> bool:
        """Of a fit or a search."""
        seals = (folder / key / SEAL for folder in (self.path / "fits", self.path / "searches", self.checkpoints))
        return any(path.exists() for path in (*seals, self._search_scores(key)))

    def save_checkpoint(self, key: str, checkpoint: bytes) -> None:
        write_sealed(self.store / f"scratch/checkpoints/{key}", {"state.pt": checkpoint})

    def checkpoint(self, key: str) -> bytes | None:
        folder = self.checkpoints / key
        return (folder / "state.pt").read_bytes() if intact(folder, "state.pt") else None

    def drop_checkpoint(self, key: str) -> None:
        (self.store / f"scratch/checkpoints/{key}").clear()

    # Searches

    def save_search(self, key: str, search: dict[str, Any]) -> None:
        write_sealed(self.store / f"searches/{key}", {SEARCH: as_json(search)})
        self.store.remove(f"scratch/searches/{key}.json")

    def search(self, key: str) -> dict[str, Any] | None:
        """Its trials and the number of its winner; None until it has one."""
        folder = self.path / "searches" / key
        return read_json(folder / SEARCH) if intact(folder, SEARCH) else None

    def winner(self, key: str) -> dict[str, float] | None:
        search = self.search(key)
        return search and search["trials"][search["winner"]]["settings"]

    def _search_scores(self, key: str) -> Path:
        return self.scratch / "searches" / f"{key}.json"

    def save_search_scores(self, key: str, scores: list) -> None:
        self.store.write(f"scratch/searches/{key}.json", as_json(scores))

    def search_scores(self, key: str) -> list | None:
        return read_json(self._search_scores(key))

    # The starting weights of frozen backbones

    def backbone(self, digest: str) -> Path:
        return self.path / "backbones" / f"{digest}.safetensors"

    def has_backbone(self, digest: str) -> bool:
        return self.backbone(digest).is_file() and file_fingerprint(self.backbone(digest)) == digest

    def save_backbone(self, digest: str, weights: bytes) -> None:
        self.store.write(f"backbones/{digest}.safetensors", weights)

    # Folds

    def save_fold(self, name: str, result: FoldResult, patients: pd.DataFrame, logits: str) -> None:
        """`logits` is a fingerprint of the logits that the fold was fitted on."""
        fitted = result.aggregators
        arrays = {
            f"{backbone}/{method}/{key}": array
            for (backbone, method), parameters in fitted.parameters.items()
            for key, array in parameters.items()
        }
        facts = {
            "primary": fitted.primary,
            "secondary": fitted.secondary,
            "temperatures": fitted.temperatures,
            "magnification_weights": {key: row.tolist() for key, row in fitted.magnification_weights.items()},
            "logits": logits,
        }
        named = result.patients.assign(patient=patients["patient"].to_numpy()[result.patients["patient"]])
        contents = as_parquet(named), as_parquet(result.images), save(arrays), as_json(facts)
        write_sealed(self.store / f"folds/{name}", dict(zip(FOLD_FILES, contents, strict=True)))

    def fold_facts(self, name: str) -> dict[str, Any] | None:
        """None unless the fold is whole."""
        return read_json(self.fold(name) / "fold.json") if intact(self.fold(name), *FOLD_FILES) else None

    def aggregators(self, name: str, series: list[Series]) -> Aggregators:
        facts, arrays = read_json(self.fold(name) / "fold.json"), load_file(self.fold(name) / FOLD_FILES[2])
        parameters: dict[Series, Parameters] = {each: {} for each in series}
        for key, array in arrays.items():
            backbone, method, parameter = key.rsplit("/", 2)
            parameters[backbone, method][parameter] = array
        weights = {backbone: np.array(row) for backbone, row in facts["magnification_weights"].items()}
        return Aggregators(facts["temperatures"], weights, facts["primary"], facts["secondary"], parameters)

    def fold_tables(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The fold's patient probabilities and image predictions."""
        return pd.read_parquet(self.fold(name) / FOLD_FILES[0]), pd.read_parquet(self.fold(name) / FOLD_FILES[1])
