"""Finds the patient to explain, and the members that never saw that patient: in a run, or in a validation."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, truncated_list
from cvrunner.runs.arms import image_root_of
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.model_file import open_model
from cvrunner.runs.ownership import output_store
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.runs.stored import StoredRun
from cvrunner.runs.trained import RunEnsemble, TrainedModel, only
from cvrunner.runs.validation import VALIDATION_FILE, of_arm, read_validation


@dataclass(frozen=True)
class ExplainOptions:
    """The flags of the same names explain these."""

    patient: str
    arm: str | None = None
    of_class: str | None = None
    image: str = ""
    slides: Path | None = None
    features: Path | None = None
    image_root: Path | None = None
    trust_remote_code: bool = False
    cohort: str | None = None
    model: Path | None = None


@dataclass(frozen=True)
class ExplainedPatient:
    model: TrainedModel
    arm: str
    fits: list[str]  # the keys of the members
    rows: pd.DataFrame  # of the patient's whole cohort
    predictions: pd.DataFrame  # the arm's, indexed as those rows are
    image_root: Path
    features: Path | None = None


def find_patient(path: Path, options: ExplainOptions) -> ExplainedPatient:
    if buckets.is_file(path):
        raise InputError(f"{path} holds no patients. Run `cvrunner validate` with it, and name that folder here.")
    return (_in_validation if buckets.is_file(path / VALIDATION_FILE) else _in_run)(path, options)


def _in_run(path: Path, options: ExplainOptions) -> ExplainedPatient:
    if options.cohort or options.model:
        raise InputError(f"--cohort and --model are for the folder of a validation, and {path} is none.")
    model = RunEnsemble(path)
    run, arm = model.run, _arm_name(model.record, options.arm)
    folds = _folds_holding_out(run, model.folder, options.patient, arm)
    predicted = run.image_predictions[run.image_predictions["backbone"] == arm]
    predicted = predicted[
        predicted.set_index(["repeat", "fold"]).index.isin([(each.repeat, each.fold) for each in folds])
    ]
    means = predicted.groupby("image")[model.record.target.column_names("probability")].mean()
    fits = [member[arm] for fold in folds for member in fold.fits]
    return ExplainedPatient(model, arm, fits, run.images, means, image_root_of(model.record))


def _in_validation(path: Path, options: ExplainOptions) -> ExplainedPatient:
    record, rows = read_validation(output_store(path))
    if options.cohort and options.cohort not in record.cohorts:
        raise InputError(f"--cohort: there is no '{options.cohort}'. {did_you_mean(options.cohort, record.cohorts)}")
    rows = rows[rows["cohort"] == options.cohort] if options.cohort else rows
    if not len(cohorts := rows.loc[rows["patient"] == options.patient, "cohort"].unique()):
        known = did_you_mean(options.patient, rows["patient"].unique())
        raise InputError(f"The validation has no patient '{options.patient}'. {known}")
    if len(cohorts) > 1:
        raise InputError(f"Several cohorts have that id: {truncated_list(cohorts)}. Name one with --cohort.")
    if not buckets.exists(place := options.model or record.model):
        raise InputError(f"The validation's model is no longer at {place}. Say where it is with --model.")
    if (model := open_model(place)).record.identity != record.identity:
        raise InputError(f"{place} is not the model that was validated. Name that with --model, or validate again.")
    used = model.record.model_copy(update={"arms": only(model.record.arms, record.arms)})
    arm, cohort = _arm_name(used, options.arm), record.cohorts[cohorts[0]]
    own = rows[rows["cohort"] == cohorts[0]].dropna(axis=1, how="all")
    own = own.assign(label=rows["label"]).reset_index(drop=True)
    fits = [
        member[arm]
        for fold in model.folds([own for own in model.models if own[0] == arm][:1] or model.models)
        for member in fold.fits
    ]
    names = model.record.target.column_names("probability")
    predictions = own[[of_arm(name, arm) for name in names]].set_axis(names, axis=1)
    return ExplainedPatient(model, arm, fits, own, predictions, cohort.image_root, cohort.features.get(arm))


def _arm_name(record: RunRecord, name: str | None) -> str:
    if not (arms := record.trained_arms):
        raise InputError("No arm of this run reads images or bags, so there is nothing to draw.")
    if name and name not in arms:
        raise InputError(f"--arm: the arms that read images or bags are {truncated_list(arms)}, not '{name}'.")
    return name or (record.primary if record.primary in arms else arms[0])


def _folds_holding_out(run: StoredRun, folder: RunFolder, patient: str, arm: str) -> list[FoldRecord]:
    """Returns the folds whose members neither trained nor validated on the patient, and kept their weights."""
    own = run.splits[run.splits["patient"] == patient]
    if own.empty:
        raise InputError(f"The run has no patient '{patient}'. {did_you_mean(patient, run.images['patient'].unique())}")
    is_held_out = (own["role"] == "test").groupby([own["repeat"], own["fold"]]).all()
    folds = [fold for fold in run.record.folds if is_held_out.get((fold.repeat, fold.fold))]
    if not folds:
        raise InputError(f"Patient {patient} was never held out, so a map would show what the models learned by heart.")
    if kept := [fold for fold in folds if all(folder.has_weights(member[arm]) for member in fold.fits)]:
        return kept
    raise InputError(f"{folder.path} lacks the weights to explain with. Repeat its command with `keep_weights: all`.")
