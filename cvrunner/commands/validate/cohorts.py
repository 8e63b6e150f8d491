"""Says which cohorts a validation has, and how each is read, from flags, from Python or from a YAML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.commands.predict.new_patients import require_reading_keys
from cvrunner.config.fields import as_list, keyed
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.paths import file_name, location
from cvrunner.core.phrases import truncated_list
from cvrunner.core.urls import URL
from cvrunner.report.validation.results import DEVELOPMENT

MAX_COHORTS, MAX_NAME = 50, 60
ANALYSIS_KEYS = ("subgroup", "characteristics", "site_column")


@dataclass(frozen=True)
class CohortSource:
    name: str
    data: Path | pd.DataFrame
    reading: dict[str, Any]
    subgroups: list[str]
    characteristics: list[str]
    site_column: str | None


def cohort_sources(data: Any, config: Path | None, given: Mapping[str, Any]) -> list[CohortSource]:
    """Returns the cohorts of `data`, and then those of the file.

    A cohort's own settings stand over those that are `given`, and these over the ones that the file shares.
    """
    shared = _read_file(config) if config else {}
    entries = [*_entries(data), *_entries(shared.pop("cohorts", None))]
    shared |= {key: value for key, value in given.items() if value is not None}
    if not 0 < len(entries) <= MAX_COHORTS:
        raise InputError(f"Name 1 to {MAX_COHORTS} cohorts, with --data or under `cohorts` in a --config.")
    names = _names(entries)
    features = _features_by_cohort(shared.pop("features", None), names)
    return [_source(name, shared | features[name] | entry) for name, entry in zip(names, entries, strict=True)]


def _read_file(path: Path) -> dict[str, Any]:
    from cvrunner.config.yaml_file import read_yaml

    buckets.fetch(path)
    if not path.is_file():
        raise InputError(f"--config: there is no file {path}.")
    if not isinstance(document := read_yaml(path), dict):
        raise InputError(f"The config {path} must hold lines of the form 'key: value'.")
    return keyed(document, f"The config {path}")


def _entries(data: Any) -> list[dict[str, Any]]:
    """Returns a table, a path, NAME=PATH, a cohort's settings, or a list or a mapping of those, as settings."""
    if isinstance(data, Mapping) and "data" not in {str(key).strip().lower() for key in data}:
        return [entry | {"name": name} for name, each in data.items() for entry in _entries(each)]
    if isinstance(data, Mapping):
        return [keyed(dict(data), "A cohort")]
    if isinstance(data, list | tuple):
        return [entry for each in data for entry in _entries(each)]
    if isinstance(data, str) and "=" in data and not URL.match(data) and not Path(data).exists():
        return [dict(zip(("name", "data"), data.split("=", 1), strict=True))]
    return [] if data is None else [{"data": data}]


def _names(entries: list[dict[str, Any]]) -> list[str]:
    """A cohort is called after its file, or after that file's folder where two files have one name."""
    for entry in entries:
        if not isinstance(entry["data"], pd.DataFrame | str | PathLike):
            raise InputError("A cohort's `data` must be one table or folder. Put its other settings beside that key.")
    paths = [None if isinstance(each["data"], pd.DataFrame) else location(each["data"]).absolute() for each in entries]
    stems = [path and path.stem for path in paths]
    names = []
    for number, (entry, path) in enumerate(zip(entries, paths, strict=True), 1):
        unnamed = f"cohort {number}" if len(entries) > 1 else "external"
        own = path and (path.stem if stems.count(path.stem) == 1 else path.parent.name)
        names.append(" ".join(str(entry.get("name") or own or unnamed).split())[:MAX_NAME])
    folders = pd.Series([DEVELOPMENT, *map(file_name, names)]).str.casefold()
    if len(twice := [name for name, is_taken in zip(names, folders.duplicated()[1:], strict=True) if is_taken]):
        raise InputError(
            f"The name {truncated_list(twice)} is taken. Give each cohort its own, as in --data NAME=FILE."
        )
    return names


def _features_by_cohort(features: Any, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Deals out folders given as COHORT:[ARM=]DIR, or one for each cohort in their order. Any other serves all."""
    if isinstance(features, Mapping) or features is None:
        return {name: {"features": features} for name in names}
    texts = list(map(str, as_list(features)))
    if len(texts) == len(names) > 1 and all(buckets.is_dir(location(text)) for text in texts):
        return {name: {"features": text} for name, text in zip(names, texts, strict=True)}
    shared = [text for text in texts if not text.startswith(tuple(f"{name}:" for name in names))]
    own = {name: [text.removeprefix(f"{name}:") for text in texts if text.startswith(f"{name}:")] for name in names}
    return {name: {"features": own[name] or shared} for name in names}


def _source(name: str, settings: dict[str, Any]) -> CohortSource:
    settings.pop("name", None)
    data = settings.pop("data")
    require_reading_keys(settings, "validate", ANALYSIS_KEYS)
    subgroups, characteristics = (list(map(str, as_list(settings.pop(key, None)))) for key in ANALYSIS_KEYS[:2])
    site = settings.pop("site_column", None)
    data = data if isinstance(data, pd.DataFrame) else location(data)
    return CohortSource(name, data, settings, subgroups, characteristics, site and str(site))
