"""Sums up the study that developed a model, without anything of one patient."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import beta

from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import counted
from cvrunner.core.units import unit_columns, units_of
from cvrunner.evaluation.clinical.characteristics import MEDIAN, NOT_LISTED, cohort_table
from cvrunner.evaluation.predictions import model_rows
from cvrunner.evaluation.shift import MIN_PATIENTS, Moments, column_moments, moments_of, row_moments, wide_moments
from cvrunner.report.clinical_results import FEW_COLUMNS
from cvrunner.report.concerns.scores import near_chance
from cvrunner.report.methods import models as model_methods
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.summary import SYNTHETIC, arm_in_words, design_in_words, headline_metrics, study_title
from cvrunner.report.wording import DisplayNames, capitalised, percent
from cvrunner.runs.development import DevelopedModel, Development, Score
from cvrunner.runs.model_file import ExportedModel
from cvrunner.runs.stored import StoredRun
from cvrunner.runs.trained import RunEnsemble, TrainedModel, arms_used
from cvrunner.targets.interface import Target


def develop(run: StoredRun, models: Sequence[ModelId], feature_moments: Sequence[Moments]) -> Development:
    """Returns what a model card and an external validation say of these models' run."""
    record, units, arms = run.record, units_of(run.images), arms_used(run.record, models)
    whole = analyse_run(run)
    of_models = [replace(whole, held_out=model_rows(whole.held_out, each), primary_model=each) for each in models]
    first, columns = of_models[0], _described_columns(whole)
    design = "cross-validation" if record.design == "cv" and not record.is_temporal else "test set"
    # The dates of a temporal validation may be those of one patient.
    how = "the latest patients were held out of all training" if record.is_temporal else design_in_words(first)
    moments = [*column_moments(columns, list(columns.columns.drop(unit_columns(columns))))]
    moments += [*row_moments(run.images, arms), *feature_moments]
    moments += wide_moments(run.columns, wide_columns(run, arms))
    found = dict.fromkeys(finding.check for finding in record.audit if finding.found)
    return Development(
        title=study_title(first),
        design=design,
        task=[
            f"It was developed on {counted(units['patient'].nunique(), 'patient')}.",
            f"{capitalised(how)}.",
        ],
        scored=first.scored,
        scored_units=len(first.predictions.ids),
        scored_classes=record.target.class_counts(first.predictions.labels),
        models=list(map(_developed_model, of_models)),
        characteristics=list(_common_rows(described(run.images, columns, record.target, record.row_noun))),
        moments=[each for each in moments if each.patients >= MIN_PATIENTS],
        wide_columns=wide_columns(run, arms),
        methods=[(heading, " ".join(text)) for heading, text in _arm_paragraphs(whole, arms) if text],
        cautions=[
            *([SYNTHETIC] if record.synthetic else []),
            *near_chance(first, headline_metrics(first)[0]),
            *_uncertain_threshold(run),
            *([f"The run's audit raised these checks: {', '.join(found)}."] if found else []),
        ],
    )


def _uncertain_threshold(run: StoredRun) -> list[str]:
    """A threshold is an order statistic of one class's scores, so what it truly reaches has a beta distribution."""
    point = run.record.config.deciding_point
    if not point or (kind := point.criterion[0]) not in ("sensitivity", "specificity"):
        return []
    label, aim = int(kind == "sensitivity"), point.criterion[1]
    # A fixed split chooses on its validation set alone.
    chooses = run.splits.query("role == 'validation'") if run.record.design == "fixed-split" else run.images
    groups = max(chooses.loc[chooses["label"] == label, "group"].nunique(), 1)
    reached = np.ceil(round(aim * groups, 9))
    return [
        f"The threshold aims at a {kind} of {percent(aim)}, and rests on {counted(groups, 'patient')} of the class "
        f"{DisplayNames(run.record.printed_names).of(run.record.classes[label])}. Even on similar patients, "
        f"one in 20 such thresholds reaches less than {percent(beta.ppf(0.05, reached, groups - reached + 1))}."
    ]


def described(
    images: pd.DataFrame, columns: pd.DataFrame | None, target: Target, row_noun: str
) -> list[tuple[str, str, str]]:
    """Returns one cohort's column of Table 1, with its outcomes."""
    rows = cohort_table(images, target, columns, None, row_noun)
    labels, cells = units_of(images)["label"], list(rows.iloc[:, :3].itertuples(index=False, name=None))
    counts = zip(target.classes, target.class_counts(labels), strict=True)
    outcomes = [("outcome", name, f"{count:,} ({100 * count / len(labels):.0f} %)") for name, count in counts]
    sizes = next(row for row, (name, *_) in enumerate(cells) if name == f"{row_noun}s")
    return [*cells[:sizes], *outcomes, *cells[sizes:]]


def _common_rows(rows: list[tuple[str, str, str]]) -> Iterator[tuple[str, str, str]]:
    """Leaves out the categories that so few patients have that they might name them."""
    for name, level, cell in rows:
        share = re.fullmatch(r"([\d,]+) \(\d+ %\)", cell)
        is_rare = share and int(share[1].replace(",", "")) < MIN_PATIENTS and name != "outcome"
        if level != NOT_LISTED and not (is_rare and level != MEDIAN):
            yield name, level, cell


def _described_columns(results: Results) -> pd.DataFrame:
    stored = results.stored
    if stored.columns is None:
        return units_of(stored.images)[unit_columns(stored.images)]
    return stored.columns.drop(
        columns=[*results.clinical.columns_not_described, stored.record.site_column], errors="ignore"
    )


def wide_columns(run: StoredRun, arms: Sequence[str]) -> dict[str, list[str]]:
    """Returns the columns of numbers of each arm that has too many to list."""
    numbers = {arm: list(members[0].encoding.medians) for arm, members in run.column_models.items() if arm in arms}
    return {arm: names for arm, names in numbers.items() if names and len(run.record.arms[arm].columns) > FEW_COLUMNS}


def _developed_model(results: Results) -> DevelopedModel:
    arm, method = model = results.primary_model
    scores = [
        Score(metric=each.metric.name, **{key: getattr(each, key) for key in Score.model_fields if key != "metric"})
        for each in headline_metrics(results)
    ]
    rule = "" if method == "mean" else f" (method: {results.names.of(method)})"
    # One repeat, because a mean over repeats would vary less than new patients' predictions do.
    values = results.predictions.values(model)[0]
    moments = prediction_moments(values, results.predictions.ids["patient"], results.target)
    return DevelopedModel(
        model=model, description=arm_in_words(results, arm) + rule, scores=scores, predictions=moments
    )


def prediction_moments(probabilities: np.ndarray, patients: pd.Series, target: Target) -> list[Moments]:
    """Sums up (units, width) predictions, output by output."""
    levels = [each.name for each in target.one_vs_rest] or [""]
    name = f"predicted {target.words.prediction}" if target.words.prediction != "prediction" else "prediction"
    return [
        moments_of("predictions", name, values, patients, level)
        for level, values in zip(levels, probabilities.T, strict=True)
    ]


def _arm_paragraphs(results: Results, arms: Sequence[str]) -> list[tuple[str, list[str]]]:
    record = results.record
    record = record.model_copy(update={"arms": {name: record.arms[name] for name in arms}})
    own = replace(results, run=replace(results.run_results, stored=replace(results.stored, record=record)))
    return [(capitalised(heading), sentences) for heading, sentences in model_methods.arms(own)]


def development_of(model: TrainedModel, models: Sequence[ModelId]) -> Development:
    """Returns what an exported model carries, or the same of a run."""
    if isinstance(model, ExportedModel):
        return model.stored.development
    assert isinstance(model, RunEnsemble)
    return develop(model.run, models, model.folder.feature_moments())


def described_names(model: TrainedModel) -> list[str]:
    """Returns the columns that the development cohort is described by."""
    if isinstance(model, ExportedModel):
        return list(dict.fromkeys(each.name for each in model.stored.development.moments if each.source == "columns"))
    assert isinstance(model, RunEnsemble)
    columns = _described_columns(analyse_run(model.run))
    return list(columns.columns.drop(unit_columns(columns)))
