"""Fills in the settings whose default depends on the cohort. `Config` itself has those of the BreakHis study."""

from pathlib import Path
from typing import Any

from cvrunner.aggregation.rules import calibrated_method
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.folders import is_breakhis
from cvrunner.config.config import Config

GENERAL = {"calibration": "affine", "grade_rule": "cut_points", "framing": "auto", "vertical_flip": 0.0}
STUDY = (
    "the BreakHis study's recipe: a centre crop, both flips, a temperature, and `mean` as the primary method, where "
    "the config does not say otherwise"
)


def with_defaults(config: Config, cohort: Cohort, begun: Config | None = None) -> tuple[Config, str]:
    """Returns the settled config, and a sentence for the terminal if the study's recipe was chosen for the user.

    `begun` is the config of the run that the folder holds. A run from before `defaults` existed had the study's.
    """
    chosen, note = config.defaults, ""
    if chosen == "auto":
        has_breakhis_names = _has_breakhis_names(config, cohort)
        is_general = begun.defaults == "general" if begun else not has_breakhis_names
        chosen = "general" if is_general else "study"
        cause = "These files are named as BreakHis's are, so they get" if has_breakhis_names else "This run began with"
        note = "" if is_general else f"{cause} {STUDY}. `--defaults general` gives that of any other cohort."
    update: dict[str, Any] = {"defaults": chosen}
    if chosen == "general":
        update |= {key: value for key, value in GENERAL.items() if key not in config.model_fields_set}
        if any("flip_probability" in each.model_fields_set for each in (config, *config.arms)):
            update.pop("vertical_flip", None)  # that key sets both flips
        if not config.primary_method:
            update["primary_method"] = calibrated_method(
                config.methods if "methods" in config.model_fields_set else None
            )
    return config.model_copy(update=update), note


def _has_breakhis_names(config: Config, cohort: Cohort) -> bool:
    """A table that lists BreakHis's files is a plain table, since it says for itself who the patients are."""
    is_folder = bool(config.data and config.data.is_dir())
    return is_folder and all(is_breakhis(Path(name)) for name in cohort.images["image"])
