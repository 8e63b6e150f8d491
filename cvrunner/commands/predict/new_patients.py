"""Reads the patients that a trained model is to score."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.cohort.cohort import NO_MAGNIFICATION, Cohort
from cvrunner.cohort.covariates import as_categories
from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.labelling import EveryRow
from cvrunner.cohort.options import COLUMN_ROLES, ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.scans import ScanOptions
from cvrunner.config.config import Config
from cvrunner.config.loading import load_config
from cvrunner.config.nouns import describe_cohort
from cvrunner.config.read_options import FinishedRun, read_options_of
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, quoted, truncated_list
from cvrunner.core.units import unit_columns, unit_names, unit_noun, units_of
from cvrunner.inputs import input_named
from cvrunner.runs.record import ArmRecord
from cvrunner.runs.trained import TrainedModel
from cvrunner.targets.interface import Target

# These are the run's unless they are given. The others describe only the new files, or their own words for the classes.
INHERITED_KEYS = (
    *(f"{role}_column" for role in COLUMN_ROLES),
    *("patient_pattern", "patients_id_column", "unit", "exclude", "label_separator", "encoding"),
    *("image_root", "orientation", "time_column", "event_column", "start_column", "time_unit", "event", "censored"),
    *("where", "mask_column", "sequence_column", "point_columns"),
)
# What the run knew of a column does not hold for one that is named anew.
OF_COLUMNS = {
    "patient_column": ("patient_pattern",),
    "time_column": ("start_column", "time_unit"),
    "event_column": ("event", "censored"),
    "event": ("censored",),
    "censored": ("event",),
}
# `missing_files` is not inherited, because to leave a new patient without a score is a choice of its own.
READING_KEYS = (
    *INHERITED_KEYS,
    *("sheet", "patients", "patients_sheet", "positive", "negative", "features", "missing_files", "blank_labels"),
)


@dataclass(frozen=True)
class NewPatients:
    everyone: Cohort  # who is to be scored, without labels
    labelled: Cohort | None  # those of them who have one
    features: Mapping[str, Path]

    def of_target(self, target: Target) -> "NewPatients":
        """Returns them under the model's own target, where the user had named its negative class as positive."""
        if self.everyone.target == target:
            return self
        labelled = self.labelled and self.labelled.with_columns(label=1 - self.labelled.images["label"])
        return NewPatients(
            replace(self.everyone, target=target), labelled and replace(labelled, target=target), self.features
        )

    def describe(self, config: Config) -> list[str]:
        """Returns the terminal's lines: the counts of those with a label, if any has one, and the notes."""
        return describe_cohort(config, replace(self.labelled or self.everyone, notes=self.everyone.notes))


@dataclass(frozen=True)
class Needs:
    """This is what the wanted models read of a new cohort."""

    arms: Sequence[str]
    features: Mapping[str, Path]  # of each arm that reads some
    categories: Mapping[str, set[str]]  # that the models know, of each column of words
    columns: Sequence[str] = ()  # beside those of the arms
    optional_columns: Sequence[str] = ()


def read_new_patients(
    model: TrainedModel,
    needs: Needs,
    data: Path | pd.DataFrame,
    settings: dict[str, Any],
) -> NewPatients:
    """Reads the table as the run's was read, unless `settings` say otherwise."""
    reading = _read_options(model, needs, data, settings)
    levels = ("patient",) if model.magnifications == [NO_MAGNIFICATION] else ("patient", "magnification")
    read = partial(read_cohort, data, layouts=[levels, ("label", *levels)])
    cohort = read(reading) if settings.get("image_root") else _under_either_root(read, reading)
    labelled = cohort if "label" in cohort.images else None
    if labelled and cohort.left_out:
        unit = reading.unit or (["image"] if "unit" in cohort.images else [])
        # The rows with a label have passed, so only one without can lack its file.
        every_row = EveryRow(reading.labelling, labelled.target)
        of_all = replace(reading, labelling=every_row, missing_files="exclude", unit=unit)
        cohort = _with_unlabelled(read(replace(of_all, image_root=cohort.root)), cohort)
    images, notes = cohort.images.drop(columns="label", errors="ignore"), list(cohort.notes)
    if not set(needs.arms) & set(model.record.trained_arms):
        images = images.assign(magnification=model.magnifications[0])  # which no regression on columns reads
    if new := set(images["magnification"]) - set(model.magnifications):
        raise InputError(
            f"The run knows the magnifications {truncated_list(model.magnifications)}, but the new images have "
            f"{truncated_list(sorted(new))}."
        )
    notes += filter(None, [similar_ids_warning([*images["patient"], *model.patient_ids], among=images["patient"])])
    notes += _new_categories(needs.categories, cohort)
    return NewPatients(replace(cohort, images=images, notes=notes), labelled, needs.features)


def require_reading_keys(settings: Collection[str], command: str, others: Sequence[str] = ()) -> None:
    if unknown := set(settings) - {*READING_KEYS, *others}:
        known = ", ".join([*others, *READING_KEYS])
        raise InputError(f"{command} does not take {truncated_list(sorted(unknown))}; it takes {known}.")


def _read_options(
    model: TrainedModel, needs: Needs, data: Path | pd.DataFrame, settings: dict[str, Any]
) -> ReadOptions:
    record = model.record
    given = {key: value for key, value in settings.items() if value is not None and key != "features"}
    inherited = {key: getattr(record.config, key) for key in INHERITED_KEYS}
    inherited |= {"image_root": record.locate(record.config.image_root), "blank_labels": "exclude"}
    for key in (key for named, keys in OF_COLUMNS.items() if named in given for key in keys):
        inherited.pop(key, None)
    # Classes are told apart by the run's labels, so --positive suits any run of them.
    outcome = None if record.target.predicts_classes else record.config.outcome
    config = load_config(data=data if isinstance(data, Path) else Path(), outcome=outcome, **inherited | given)
    reading = read_options_of(config, FinishedRun(record.config, record.target, record.label_words))

    arms = [record.arms[name] for name in needs.arms]
    columns = list(dict.fromkeys([*(name for arm in arms for name in arm.columns), *needs.columns]))
    taken = {*columns, *(reading.wanted[role] for role in reading.required_roles)}
    optional = [name for name in dict.fromkeys(needs.optional_columns) if name not in taken]
    # New patients need not have a label or a group, whatever the run's table called those columns.
    may_lack = [role for role in reading.labelling.roles if role == "label" or f"{role}_column" not in given]
    has_inputs = any(arm.input for arm in arms)
    may_lack += [] if has_inputs else ["image", "magnification"]
    return replace(
        reading.of_scans(_scan_options(arms, config)),
        may_lack=("label", "group", "where", *may_lack, *optional),
        covariates=[*columns, *optional],
        feature_folders=list(needs.features.values()),
        # For columns alone a table may name files, and need not.
        has_image_files=any(arm.reads_image_files for arm in arms) or not has_inputs,
    )


def _scan_options(arms: Sequence[ArmRecord], config: Config) -> ScanOptions | None:
    """Returns how the table names the sequences, and any masks or points, that these arms took."""
    if not (own := [arm.provenance for arm in arms if arm.input and input_named(arm.input).reads_scans]):
        return None
    sequences = list(dict.fromkeys(name for each in own for name in each["sequences"] if name))
    has_mask, has_point = (any(each[key] for each in own) for key in ("mask", "point"))
    columns = config.mask_column if has_mask else None, config.point_columns if has_point else ()
    return ScanOptions(sequences, (config.sequence_column or None) if sequences else None, *columns)


def _with_unlabelled(everyone: Cohort, labelled: Cohort) -> Cohort:
    """Returns the labelled rows, and those of the units that have no label at all."""
    images, ids = everyone.images, unit_columns(everyone.images)

    def is_labelled(columns: list[str]) -> np.ndarray:
        return pd.MultiIndex.from_frame(images[columns]).isin(pd.MultiIndex.from_frame(labelled.images[columns]))

    # A table alone numbers its rows before any is left out, so both readings name them alike.
    images = images[is_labelled([*ids, "image"]) | ~is_labelled(ids)].reset_index(drop=True)
    units, notes = units_of(images), list(everyone.notes)
    if len(blank := units[~unit_names(units).isin(unit_names(labelled.images))]):
        noun = unit_noun(units)
        notes.append(
            f"{len(blank):,} of {counted(len(units), noun)} had no label, and so were scored but left out of the "
            f"metrics: {truncated_list(unit_names(blank))}."
        )
    return replace(everyone, images=images, target=labelled.target, notes=notes)


def _new_categories(known: Mapping[str, set[str]], cohort: Cohort) -> Iterator[str]:
    """Yields a note on each category that the run never saw, such as `Male` where it knows `M`."""
    for name, categories in known.items():
        assert cohort.patient_columns is not None
        given = set(as_categories(cohort.patient_columns[name]).dropna())
        if categories and (new := given - categories):
            if new == given:
                raise InputError(
                    f"`{name}` has {quoted(new)}, but the run knows {quoted(categories)}. Spell them alike."
                )
            yield f"The run never saw {quoted(new)} in `{name}`. Its regression takes that for none of its categories."


def _under_either_root(read: Callable[[ReadOptions], Cohort], reading: ReadOptions) -> Cohort:
    """The run's `image_root` stands, unless more of the files are found from the new table's own folder."""
    if not reading.image_root:
        return read(reading)
    cohorts, errors = [], []
    for root in (reading.image_root, None):
        try:
            cohorts.append(read(replace(reading, image_root=root)))
        except InputError as error:
            errors.append(error)
        if cohorts and reading.missing_files == "error":
            break
    if not cohorts:
        raise errors[0]
    return min(cohorts, key=lambda cohort: sum(each.images for each in cohort.left_out))
