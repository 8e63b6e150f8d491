"""New patients that a trained model has scored, and what a validation's folder keeps of them for `explain`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from cvrunner.audit import Finding
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.fields import LocalPath
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_json, as_parquet, from_json, from_parquet
from cvrunner.core.store import Store
from cvrunner.evaluation.shift import Moments
from cvrunner.runs.record import Recorded

VALIDATION_FORMAT_VERSION = 1
VALIDATION_FILE, ROWS_FILE = "validation.json", "scored_images.parquet"


@dataclass(frozen=True)
class ScoredCohort:
    everyone: Cohort  # with each row's hashes and measurements, and without labels
    labelled: Cohort | None
    patients: pd.DataFrame  # of everyone and each model, with a `label` if anyone has one; it is NaN for the others
    images: pd.DataFrame
    of_arms: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # each trained arm's predictions for each row
    seen: set[str] = field(default_factory=set)  # who took part in training
    findings: Sequence[Finding] = ()
    feature_moments: Sequence[Moments] = ()
    features: Mapping[str, Path] = field(default_factory=dict)  # the folder of each arm's bags
    name: str = "external"
    subgroups: Sequence[str] = ()  # these and the next two are among the `patient_columns`
    characteristics: Sequence[str] = ()
    site_column: str | None = None


class CohortRecord(Recorded):
    image_root: LocalPath
    features: dict[str, LocalPath]


class ValidationRecord(Recorded):
    """This is validation.json."""

    format_version: int = VALIDATION_FORMAT_VERSION
    model: LocalPath
    identity: str  # of the run, or of the final fold
    arms: list[str]  # that scored them
    cohorts: dict[str, CohortRecord]


def scored_rows_files(model: Path, identity: str, cohorts: Sequence[ScoredCohort]) -> dict[str, bytes]:
    """Returns the files that say which model scored which rows."""
    places = {
        each.name: CohortRecord(
            image_root=each.everyone.root.absolute(),
            features={arm: folder.absolute() for arm, folder in each.features.items()},
        )
        for each in cohorts
    }
    record = ValidationRecord(model=model.absolute(), identity=identity, arms=list(cohorts[0].of_arms), cohorts=places)
    rows = pd.concat([rows_with_labels(each).assign(cohort=each.name) for each in cohorts], ignore_index=True)
    return {VALIDATION_FILE: as_json(record.model_dump(mode="json")), ROWS_FILE: as_parquet(rows)}


def of_arm(column: str, arm: str) -> str:
    return f"{column}:{arm}"


def rows_with_labels(cohort: ScoredCohort) -> pd.DataFrame:
    """Returns every scored row, with each arm's predictions, and a label that is NaN where there is none."""
    predicted = {of_arm(name, arm): values for arm, table in cohort.of_arms.items() for name, values in table.items()}
    rows = cohort.everyone.images.assign(**predicted)
    if not cohort.labelled:
        return rows.assign(label=float("nan"))
    ids = [name for name in ("patient", "unit", "image") if name in rows]
    return rows.merge(cohort.labelled.images[[*ids, "label"]], "left", on=ids).astype({"label": float})


def read_validation(store: Store) -> tuple[ValidationRecord, pd.DataFrame]:
    """Returns a validation's record, and the rows of all its cohorts."""
    rows = from_parquet(store.read(ROWS_FILE))
    try:
        record = ValidationRecord.model_validate(from_json(store.read(VALIDATION_FILE)))
    except ValidationError:
        record = None
    if record is None or rows is None or record.format_version > VALIDATION_FORMAT_VERSION:
        raise InputError(f"{store.root} holds no validation that this cvrunner can open. Repeat `cvrunner validate`.")
    return record, rows
