"""Reads the patients that a finished run is to score, and finds those that it has seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.cohort.cohort import NO_MAGNIFICATION, Cohort
from cvrunner.cohort.covariates import as_categories
from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.options import COLUMN_ROLES, ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.commands.predict.members import feature_folders
from cvrunner.config.loading import load_config
from cvrunner.config.read_options import FinishedRun, read_options_of
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted, truncated_list
from cvrunner.inputs.intake import find_copies
from cvrunner.inputs.interface import Input
from cvrunner.inputs.workspace import Workspace
from cvrunner.runs.record import FoldRecord
from cvrunner.runs.stored import StoredRun

# These are the run's unless they are given. The others describe only the new files, or their own words for the classes.
INHERITED_KEYS = (
    *(f"{role}_column" for role in COLUMN_ROLES),
    *("patient_pattern", "patients_id_column", "unit", "exclude", "label_separator", "blank_labels", "encoding"),
    *("image_root", "orientation", "time_column", "event_column", "start_column", "time_unit", "event", "censored"),
    "where",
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
    *("sheet", "patients", "patients_sheet", "positive", "negative", "features", "missing_files"),
)


def read_new_patients(
    run: StoredRun, data: Path | pd.DataFrame, settings: dict[str, Any], columns: list[str]
) -> Cohort:
    """Reads the table as the run's was read, unless `settings` say otherwise. It must have these `columns`."""
    if unknown := set(settings) - set(READING_KEYS):
        raise InputError(
            f"predict does not take {truncated_list(sorted(unknown))}; it takes {', '.join(READING_KEYS)}."
        )
    record = run.record
    given = {key: value for key, value in settings.items() if value is not None and key != "features"}
    inherited = {key: getattr(record.config, key) for key in INHERITED_KEYS}
    inherited["image_root"] = record.locate(record.config.image_root)
    for key in (key for named, keys in OF_COLUMNS.items() if named in given for key in keys):
        inherited.pop(key, None)
    # Classes are told apart by the run's labels, so --positive suits any run of them.
    outcome = None if record.target.predicts_classes else record.config.outcome
    config = load_config(data=data if isinstance(data, Path) else Path(), outcome=outcome, **inherited | given)
    reading = read_options_of(config, FinishedRun(record.config, record.target, record.label_words))
    # New patients need not have a label or a group, whatever the run's table called those columns.
    optional = [role for role in reading.labelling.roles if role == "label" or f"{role}_column" not in given]
    optional += [] if record.trained_arms else ["image"]
    reading = replace(reading, may_lack=("label", "group", "where", *optional), covariates=columns)
    folders = list(feature_folders(record, settings.get("features")).values())
    has_files = record.has_image_files or record.is_table_alone  # a new table may name files, and need not
    reading = replace(reading, has_image_files=has_files, feature_folders=folders)
    levels = ("patient",) if run.magnifications == [NO_MAGNIFICATION] else ("patient", "magnification")
    read = partial(read_cohort, data, layouts=[levels, ("label", *levels)])
    cohort = read(reading) if "image_root" in given else _under_either_root(read, reading)
    if new := set(cohort.images["magnification"]) - set(run.magnifications):
        raise InputError(
            f"The run knows the magnifications {truncated_list(run.magnifications)}, but the new images have "
            f"{truncated_list(sorted(new))}."
        )
    if alike := similar_ids_warning(
        [*cohort.images["patient"], *run.images["patient"]], among=cohort.images["patient"]
    ):
        cohort = replace(cohort, notes=[*cohort.notes, alike])
    return replace(cohort, notes=[*cohort.notes, *_new_categories(run, cohort, columns)])


def _new_categories(run: StoredRun, cohort: Cohort, columns: list[str]) -> Iterator[str]:
    """Yields a note on each category that the run never saw, such as `Male` where it knows `M`."""
    if run.columns is None or cohort.patient_columns is None:
        return
    worded = {name for members in run.column_models.values() for name in members[0].encoding.categories}
    for name in (name for name in columns if name in worded):
        known, given = (as_categories(table[name]).dropna() for table in (run.columns, cohort.patient_columns))
        if new := set(given) - set(known):
            if new == set(given):
                raise InputError(
                    f"`{name}` has {quoted(new)}, but the run knows {quoted(set(known))}. Spell them alike."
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


def seen_patients(
    run: StoredRun, folds: list[FoldRecord], inputs: Sequence[Input], workspace: Workspace
) -> dict[str, set[str]]:
    """Indexes the new rows, and returns the patients who trained or calibrated a member, under their first reason."""
    splits = run.splits[run.splits["repeat"].isin([fold.repeat for fold in folds])]
    trained = run.images[run.images["patient"].isin(splits.loc[splits["role"] != "test", "patient"])]
    groups = {part for group in trained["group"] for part in (group, *group.split("+"))}  # of groups that were joined
    images = workspace.cohort.images
    matches = {"by id": images["patient"].isin(trained["patient"]), "by their group": images["group"].isin(groups)}
    seen: dict[str, set[str]] = {}
    for reason, rows in (matches | find_copies(inputs, workspace, trained)).items():
        if new := set(images.loc[rows, "patient"]).difference(*seen.values()):
            seen[reason] = new
    return seen
