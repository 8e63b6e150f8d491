"""Turns a config into the options for reading its tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from cvrunner.cohort.covariates import is_pattern
from cvrunner.cohort.follow_up import FollowUpParser
from cvrunner.cohort.labelling import Labelling, LabelParser, RunLabels
from cvrunner.cohort.measurements import MeasurementParser
from cvrunner.cohort.options import COLUMN_ROLES, PatientTable, ReadOptions
from cvrunner.cohort.periods import DateCut
from cvrunner.cohort.sheets import FileOptions, column_name, is_workbook
from cvrunner.config.config import Config
from cvrunner.targets import target_type
from cvrunner.targets.classification import Classification
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target
from cvrunner.targets.survival import Survival


@dataclass(frozen=True)
class FinishedRun:
    """New patients' labels must mean what those of this run did."""

    config: Config
    target: Target
    label_words: Sequence[str]


def _classes(config: Config, run: FinishedRun | None) -> Labelling:
    known = RunLabels.of_classes(run.target) if run else None
    if run and "positive" in target_type(run.config.outcome).label_keys:
        known = RunLabels.of(run.label_words, run.config.positive, run.target, run.config.negative)
    named = config.positive, config.negative, config.exclude, config.label_separator
    return LabelParser(*named, config.blank_labels, known, config.outcome, config.classes)


def _follow_up(config: Config, run: FinishedRun | None) -> Labelling:
    given = config.model_dump(include={*Survival.label_keys, "exclude", "blank_labels"}, exclude_none=True)
    return FollowUpParser(**given, run=cast(Survival, run.target) if run else None)


def _measurements(config: Config, run: FinishedRun | None) -> Labelling:
    return MeasurementParser(config.label_column or "label", config.exclude, config.blank_labels, bool(run))


LABELLINGS: dict[type, Callable[[Config, FinishedRun | None], Labelling]] = {
    Classification: _classes,
    Survival: _follow_up,
    Continuous: _measurements,
}


def labelling_of(config: Config, run: FinishedRun | None) -> Labelling:
    kind = target_type(config.outcome)
    return next(make for base, make in LABELLINGS.items() if issubclass(kind, base))(config, run)


def read_options_of(config: Config, run: FinishedRun | None = None) -> ReadOptions:
    patients = None
    if config.patients:
        id_column = config.patients_id_column and column_name(config.patients_id_column)
        patients = PatientTable(config.patients, id_column, file_options_of(config, "patients_sheet"))
    named = map(column_name, [*(name for arm in config.arms for name in arm.columns), *config.characteristics])
    covariates = list(dict.fromkeys(named))
    of_arms = [config.of_arm(arm.name) for arm in config.arms] or [config]
    labelling = labelling_of(config, run)
    roles = {role: getattr(config, f"{role}_column") for role in (*COLUMN_ROLES, *labelling.roles)}
    return ReadOptions(
        columns={role: column_name(name) for role, name in roles.items() if name},
        image_root=config.image_root,
        group_by=column_name(config.group_by),
        unit=list(map(column_name, config.unit)),
        patient_pattern=config.patient_pattern,
        patients=patients,
        labelling=labelling,
        file_options=FileOptions(config.sheet, config.encoding),
        leave_one_out=config.leave_one_out and column_name(config.leave_one_out),
        covariates=[*(name for name in covariates if not is_pattern(name)), *map(column_name, config.subgroup)],
        patterns=list(filter(is_pattern, covariates)),
        where={column_name(name): values for name, values in config.where.items()},
        orientation=config.orientation,
        missing_files=config.missing_files,
        date_cut=_date_cut(config),
        feature_folders=[each.features for each in of_arms if each.features],
    )


def _date_cut(config: Config) -> DateCut | None:
    column = config.date_column
    return DateCut(column_name(column), config.hold_out_from, config.hold_out_latest) if column else None


def file_options_of(config: Config, key: str) -> FileOptions:
    """Returns how to open a second table. `sheet` stands in for its own key where there is no other workbook."""
    if not getattr(config, key) and sum(map(is_workbook, (config.data, config.patients, *config.splits[:1]))) == 1:
        return FileOptions(config.sheet, config.encoding)
    return FileOptions(getattr(config, key), config.encoding, f"`{key}` in the config")
