"""`cvrunner validate`: scores labelled cohorts with a locked model, and writes the report of an external validation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cvrunner.cohort.sheets import column_name
from cvrunner.commands.predict.new_patients import NewPatients
from cvrunner.commands.predict.scoring import PredictOptions, Scorer
from cvrunner.commands.validate.cohorts import CohortSource
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import find_model
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.report.development import described_names
from cvrunner.report.validation.contents import possible_files, validation_files
from cvrunner.report.validation.results import Validation, main_models
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.model_file import open_model
from cvrunner.runs.ownership import output_store
from cvrunner.runs.trained import TrainedModel
from cvrunner.runs.validation import ROWS_FILE, VALIDATION_FILE, ScoredCohort, scored_rows_files


def validate(
    path: Path,
    sources: Sequence[CohortSource],
    out: Path | None,
    options: PredictOptions,
    draw: bool,
    progress: Progress,
) -> Validation:
    model = open_model(path)
    named = [find_model(text, model.models, model.record.primary) for text in options.methods]
    scorer = Scorer(model, list(dict.fromkeys(named)) or main_models(model), options)
    if out:
        _require_free(store := output_store(out), sources, model)
    cohorts = []
    for source in sources:  # every table is checked before the slow work on any
        with _naming(source, sources):
            cohorts.append(_read(source, scorer, progress))
    scored = []
    for source, new in zip(sources, cohorts, strict=True):
        with _naming(source, sources):
            scored.append(_described(scorer.score(new, progress, audits=True), source, model))
    _note_shared_patients(scored)
    validation = Validation.of(model, scored, scorer.members)
    if out:
        progress.say("Writing the report.")
        files = validation_files(validation, draw) | scored_rows_files(path, model.record.identity, scored)
        store.remove(*(name for name in _earlier_files(store, model) if name not in files))
        store.write_all(files)
    return validation


@contextmanager
def _naming(source: CohortSource, sources: Sequence[CohortSource]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source.name}: {error}" if len(sources) > 1 else str(error)) from None


def _require_free(store: Store, sources: Sequence[CohortSource], model: TrainedModel) -> None:
    out = store.root.resolve()
    if any(
        RunFolder(each).store.exists("run.json") for each in (out, *(out.parents[:1] if out.name == "report" else ()))
    ):
        raise InputError(f"--out {store.root} is a run's folder, or its report's. Choose another.")
    if store.owned(["metrics.csv"]) and not store.exists(VALIDATION_FILE):
        raise InputError(f"--out {store.root} holds another kind of report. Choose another.")
    for data in (
        each.data for each in sources if isinstance(each.data, Path) and out.is_relative_to(each.data.resolve())
    ):
        raise InputError(f"--out {store.root} lies inside {data}, which is never written to.")
    names = possible_files([each.name for each in sources], model.record.target)
    store.require_free([*names, VALIDATION_FILE, ROWS_FILE])


def _earlier_files(store: Store, model: TrainedModel) -> list[str]:
    """Returns what an earlier validation may have left here, whatever its cohorts were called."""
    of_cohorts = [f"{folder}/{name}" for folder in ("figures", "latex") for name in (store / folder).names()]
    return [*possible_files([""], model.record.target), *of_cohorts]


def _site_column(source: CohortSource, model: TrainedModel) -> str | None:
    config = model.record.config
    of_run = config.leave_one_out or (None if config.group_by in ("group", "patient") else config.group_by)
    return column_name(name) if (name := source.site_column or of_run) else None


def _read(source: CohortSource, scorer: Scorer, progress: Progress) -> NewPatients:
    """Reads the columns that are named, and those of the run's subgroups, sites and Table 1 that the cohort has."""
    model = scorer.model
    named = list(map(column_name, [*source.subgroups, *source.characteristics, *filter(None, [source.site_column])]))
    of_run = [*map(column_name, model.record.config.subgroup), *described_names(model), _site_column(source, model)]
    new = scorer.read(source.data, source.reading, named, list(filter(None, of_run)))
    if not new.labelled:
        raise InputError(
            "The cohort has no labels, so nothing can be validated. Name their column, as with --label-column, or use "
            "`cvrunner predict`."
        )
    for line in new.describe(model.record.config):
        progress.say(f"{source.name}: {line}")
    return new


def _described(cohort: ScoredCohort, source: CohortSource, model: TrainedModel) -> ScoredCohort:
    """Returns the cohort under its name, with those of its subgroups and sites that it has columns for."""
    assert cohort.labelled
    columns = set(() if cohort.labelled.patient_columns is None else cohort.labelled.patient_columns)
    wanted, site = (
        dict.fromkeys(map(column_name, [*model.record.config.subgroup, *source.subgroups])),
        _site_column(source, model),
    )
    notes = list(cohort.everyone.notes)
    if lacking := [name for name in wanted if name not in columns]:
        notes.append(f"The cohort lacks the columns of the run's subgroups: {truncated_list(lacking)}.")
    return replace(
        cohort,
        everyone=replace(cohort.everyone, notes=notes),
        name=source.name,
        subgroups=[name for name in wanted if name in columns],
        characteristics=list(map(column_name, source.characteristics)),
        site_column=site if site in columns else None,
    )


def _note_shared_patients(cohorts: Sequence[ScoredCohort]) -> None:
    """Two hospitals may number their patients alike, so only the same content shows one patient in two cohorts."""
    for position, cohort in enumerate(cohorts):
        images = cohort.everyone.images
        for earlier in cohorts[:position] if not cohort.everyone.is_table_alone else ():
            if shared := sorted(
                set(images["patient"][images["pixel_hash"].isin(earlier.everyone.images["pixel_hash"])])
            ):
                cohort.everyone.notes.append(
                    f"The cohorts are not independent, because {earlier.name} has a file of the same content as "
                    f"{counted(len(shared), 'patient')}: {truncated_list(shared)}."
                )
