"""Decides which files of a folder are cvrunner's own, apart from those that its ledger lists."""

import re
from collections.abc import Iterable
from pathlib import Path

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import ANY_FINGERPRINT as KEY
from cvrunner.core.formats import table_names
from cvrunner.core.phrases import truncated_list
from cvrunner.core.store import Store
from cvrunner.runs.legacy.unlisted import unlisted_files

BENCHMARK_FILE = "benchmark.json"
PATIENT_COLUMNS_FILE = "patient_columns.parquet"
FEATURES_FILE = "feature_moments.json"
PLAN_FILES = ("run.json", "images.parquet", "splits.csv", "splits.parquet", PATIENT_COLUMNS_FILE)
FOLDERS = ("report", "examples", "scratch", "fits", "folds", "refits", "searches", "backbones", "earlier")
LOCK, REPORT_STATE = "scratch/lock", "scratch/report.json"

# In a run folder only cvrunner makes these names. They stay its own when damaged, so that their work can be redone.
NAMED_BY_CONTENT = re.compile(
    rf"fits/{KEY}/(logits\.parquet|fit\.json|weights\.safetensors|seal\.json)"
    rf"|folds/r\d+-f\d+-{KEY}/((patients|images)\.parquet|aggregators\.safetensors|(fold|seal)\.json)"
    rf"|refits/r\d+-{KEY}/(replicates\.parquet|(refit|seal)\.json)"
    rf"|searches/{KEY}/(search|seal)\.json"
    rf"|backbones/{KEY}\.safetensors"
    rf"|scratch/searches/{KEY}\.json"
    rf"|scratch/checkpoints/{KEY}(-\d+)?/\.?(state\.pt|seal\.json)(\.partial)?"
    rf"|scratch/inputs/(images|reserve|weights|features)-{KEY}(\.safetensors|\.npy)?"
)
# These keep their first key even when they are cut short.
JSON_PREFIXES = {"run.json": rb'\{\s*"format_version"', "status.json": rb'\{\s*"state"'}
JSON_PREFIXES |= {BENCHMARK_FILE: JSON_PREFIXES["run.json"], REPORT_STATE: rb'\{\s*"report_state"'}


def run_store(path: Path) -> Store:
    return Store(path, _recognises, unlisted_files)


def output_store(path: Path) -> Store:
    """Returns the store for the results of a command that makes no run."""
    return Store(path, inherited=unlisted_files)


def claim_run_folder(store: Store, writes: Iterable[str]) -> None:
    """Refuses a folder in which a run's own files, or these, would replace or lie among a user's."""
    if store.owned(["run.json", "status.json", LOCK, "splits.parquet"]):
        _adopt_truncated_files(store)
    elif taken := [name for name in FOLDERS if store.exists(name)]:
        held = [f"{name}/{file}" for name in taken for file in (store / name).names()[:3]] or taken
        raise InputError(f"{store.root} is not a run folder, but holds {truncated_list(held)}. Choose another --out.")
    store.require_free(
        [*PLAN_FILES, *table_names("duplicates"), FEATURES_FILE, "status.json", LOCK, REPORT_STATE, *writes]
    )


def _recognises(name: str, first_bytes: bytes) -> bool:
    if name in JSON_PREFIXES:
        return bool(re.match(JSON_PREFIXES[name], first_bytes))
    return not first_bytes if name == LOCK else bool(NAMED_BY_CONTENT.fullmatch(name))


def _adopt_truncated_files(store: Store) -> None:
    for name in (*JSON_PREFIXES, "images.parquet", "splits.parquet", "duplicates.parquet", PATIENT_COLUMNS_FILE):
        content = store.read(name)
        if content == b"" or (content and content.startswith(b"PAR1") and not content.endswith(b"PAR1")):
            store.adopt(name)
