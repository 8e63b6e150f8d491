"""The entries of `targets`. Each holds the config keys in which that target differs from the others."""

from typing import Any

from cvrunner.config.fields import keyed
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets import TARGETS

TARGETS_FOLDER = "targets"  # which holds a run folder for each
MAX_TARGETS, MAX_NAME = 1000, 100
# A target takes one of these from the config only if its outcome has a use for it.
OF_OUTCOMES = {key for kind in TARGETS for key in (*kind.label_keys, *kind.analysis_keys)}
TARGET_KEYS = {"outcome", "where", "unit", "exclude", "blank_labels", "primary_metric", "margin", *OF_OUTCOMES}


def target_entry(given: Any) -> str | dict[str, Any]:
    """Returns a checked entry. A bare name stays one, because its meaning depends on the rest of the config."""
    if not isinstance(given, dict):
        return _name(given)
    entry, known = keyed(given, "A target"), {"name", "for_each", *TARGET_KEYS}
    for key in entry.keys() - known:
        raise ValueError(f"a target has no key '{key}'. {did_you_mean(key, known)}")
    return entry | ({"name": _name(entry["name"])} if "name" in entry else {})


def _name(given: Any) -> str:
    if not isinstance(given, str | int | float) or not 0 < len(name := str(given).strip()) <= MAX_NAME:
        raise ValueError(f"a target's name has 1 to {MAX_NAME} characters (got {str(given)[:80]!r})")
    return name
