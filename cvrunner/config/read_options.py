"""Turns a config into the options for reading its tables."""

from cvrunner.cohort.labelling import LabelParser
from cvrunner.cohort.options import COLUMN_ROLES, PatientTable, ReadOptions
from cvrunner.cohort.sheets import FileOptions, column_name, is_workbook
from cvrunner.config.config import Config


def read_options_of(config: Config) -> ReadOptions:
    patients = None
    if config.patients:
        id_column = config.patients_id_column and column_name(config.patients_id_column)
        patients = PatientTable(config.patients, id_column, file_options_of(config, "patients_sheet"))
    covariates = [*(name for arm in config.arms for name in arm.columns), *config.subgroup]
    of_arms = [config.of_arm(arm.name) for arm in config.arms] or [config]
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
        missing_files=config.missing_files,
        feature_folders=[each.features for each in of_arms if each.features],
    )


def file_options_of(config: Config, key: str) -> FileOptions:
    """Returns how to open a second table. `sheet` stands in for its own key where there is no other workbook."""
    if not getattr(config, key) and sum(map(is_workbook, (config.data, config.patients, *config.splits[:1]))) == 1:
        return FileOptions(config.sheet, config.encoding)
    return FileOptions(getattr(config, key), config.encoding, f"`{key}` in the config")
