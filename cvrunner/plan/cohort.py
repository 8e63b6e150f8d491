"""Reads the cohort that a config names."""

from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.labelling import LabelParser
from cvrunner.cohort.options import COLUMN_ROLES, PatientTable, ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.sheets import FileOptions, column_name, is_workbook
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.plan.arms import reads_image_files


def reading_of(config: Config) -> ReadOptions:
    patients = None
    if config.patients:
        id_column = config.patients_id_column and column_name(config.patients_id_column)
        patients = PatientTable(config.patients, id_column, opening_of(config, "patients_sheet"))
    covariates = [*(name for arm in config.arms for name in arm.columns), *config.subgroup]
    return ReadOptions(
        columns={role: column_name(name) for role in COLUMN_ROLES if (name := getattr(config, f"{role}_column"))},
        image_root=config.image_root,
        group_by=column_name(config.group_by),
        unit=list(map(column_name, config.unit)),
        patient_pattern=config.patient_pattern,
        patients=patients,
        labelling=LabelParser(
            config.positive,
            config.negative,
            config.exclude,
            config.label_separator,
            config.blank_labels,
            None,
            config.outcome,
            config.classes,
        ),
        file_options=FileOptions(config.sheet, config.encoding),
        leave_one_out=config.leave_one_out and column_name(config.leave_one_out),
        covariates=list(dict.fromkeys(map(column_name, covariates))),
        orientation=config.orientation,
        has_image_files=reads_image_files(config),
    )


def opening_of(config: Config, key: str) -> FileOptions:
    """Returns how to open a second table. `sheet` stands in for its own key where there is no other workbook."""
    if not getattr(config, key) and sum(map(is_workbook, (config.data, config.patients, *config.splits[:1]))) == 1:
        return FileOptions(config.sheet, config.encoding)
    return FileOptions(getattr(config, key), config.encoding, f"`{key}` in the config")


def configured_cohort(config: Config, out: Path, table: pd.DataFrame | None = None) -> Cohort:
    """Reads the cohort from the config's `data`, or from `table` in its place."""
    if table is not None:
        return read_cohort(table, reading_of(config))
    if config.data is None:
        raise InputError("Say where the images are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    if out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {out} lies inside the data folder, which is never written to.")
    return read_cohort(config.data, reading_of(config))
