"""Reads the cohort that a config names."""

from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.listing import COLUMN_ROLES, Reading
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.sheets import column_name
from cvrunner.core.errors import InputError
from cvrunner.plan.config import Config


def reading_of(config: Config) -> Reading:
    columns = {role: column_name(name) for role in COLUMN_ROLES if (name := getattr(config, f"{role}_column"))}
    return Reading(columns, config.image_root, column_name(config.group_by), config.positive)


def configured_cohort(config: Config, out: Path, table: pd.DataFrame | None = None) -> Cohort:
    """`table` stands in for the config's `data`."""
    if table is not None:
        return read_cohort(table, reading_of(config))
    if config.data is None:
        raise InputError("Say where the images are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    if out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {out} lies inside the data folder, which is never written to.")
    return read_cohort(config.data, reading_of(config))
