"""Computes the tables of an external validation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.nouns import Nouns
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import ModelId
from cvrunner.core.units import unit_columns, units_of
from cvrunner.evaluation.clinical.characteristics import characteristic, cohort_table
from cvrunner.evaluation.clinical.operating_points import further_point_table
from cvrunner.evaluation.clinical.subgroups import sites_table, subgroups_table
from cvrunner.evaluation.clinical.updating import updating_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, model_ids_in, model_rows, patient_columns
from cvrunner.evaluation.shift import column_moments_like, row_moments, shift_table, wide_moments
from cvrunner.report.clinical_results import FEW_COLUMNS, PREDICTION_FILES, ClinicalResults
from cvrunner.report.concerns import Concern, find_concerns
from cvrunner.report.development import development_of, prediction_moments
from cvrunner.report.results import Results
from cvrunner.report.summary import headline_metrics
from cvrunner.report.validation.concerns import validation_concerns
from cvrunner.report.wording import number
from cvrunner.runs.development import Development
from cvrunner.runs.record import RunRecord
from cvrunner.runs.trained import TrainedModel
from cvrunner.runs.validation import ScoredCohort
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.targets.interface import Target

DEVELOPMENT = "development"  # in place of a cohort's name
UPDATING_FOLDS, UPDATING_REPEATS = 5, 3
# Updating needs so many groups, of each class that a score needs too.
MIN_GROUPS_TO_UPDATE = 10
COHORT_FILES = (*PREDICTION_FILES, "cohort", "subgroups", "sites", "updating", "shift")
FILES = ("patients", "images", "metrics", "comparisons", *COHORT_FILES, "side_by_side")


def published(patients: pd.DataFrame, publish: Callable[[pd.DataFrame], pd.DataFrame], target: Target) -> pd.DataFrame:
    """Returns a table as a target's method publishes it, where some patients may have NaN for a label."""
    if "label" not in patients:
        return publish(patients)
    labels, known = patients["label"], patients["label"].notna()
    table = publish(patients.assign(label=labels.fillna(labels.max()).astype(target.label_type)))
    blanked = [] if known.all() else table.columns.intersection(["label", "time", "event"])
    return table.assign(**{name: table[name].convert_dtypes().where(known) for name in blanked})


@dataclass(frozen=True, kw_only=True)
class CohortResults(Results):
    """These are the results of one external cohort's labelled patients."""

    cohort: ScoredCohort
    model: TrainedModel
    development: Development

    @property
    def record(self) -> RunRecord:
        return self.model.record

    @property
    def labelled(self) -> Cohort:
        assert self.cohort.labelled
        return self.cohort.labelled

    @cached_property
    def nouns(self) -> Nouns:
        return self.nouns_of(self.labelled.images, self.labelled.row_noun)

    @property
    def origin(self) -> str:
        return "The models were not trained again"

    @property
    def decision_rule(self) -> str:
        if not self.predictions.has_own_decisions:
            return self.target.classification.decision_rule
        threshold = self.predictions.threshold_of(self.primary_model)
        is_one = len(self.models) == 1 and not np.isnan(threshold)
        return f"the locked threshold of {number(threshold, 2)}" if is_one else f"the locked {self._cuts}"

    @property
    def _cuts(self) -> str:
        return "cut-points" if self.target.threshold_columns[1:] else "threshold"

    @cached_property
    def clinical(self) -> "CohortClinicalResults":
        return CohortClinicalResults(self)

    @cached_property
    def concerns(self) -> list[Concern]:
        return [*validation_concerns(self), *find_concerns(self)]

    @cached_property
    def described_columns(self) -> pd.DataFrame | None:
        """Table 1 has the columns that the development cohort's has, and any others if they are few."""
        if (columns := self.labelled.patient_columns) is None:
            return None
        wanted = {name for name, *_ in self.development.characteristics} | {
            *self.cohort.subgroups,
            *self.cohort.characteristics,
        }
        wanted |= set(columns) if len(columns.columns) <= FEW_COLUMNS else {*unit_columns(columns)}
        return columns[[name for name in columns if name in wanted and name != self.cohort.site_column]]


@dataclass(frozen=True)
class CohortClinicalResults(ClinicalResults):
    results: CohortResults

    @cached_property
    def cohort(self) -> pd.DataFrame:
        results = self.results
        return cohort_table(
            self._images, results.target, results.described_columns, self._site_column, results.nouns.stored_row
        )

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        results, names = self.results, self.results.cohort.subgroups
        columns = results.labelled.patient_columns
        return subgroups_table(results.predictions, columns, names, self._models) if names else pd.DataFrame()

    @cached_property
    def sites(self) -> pd.DataFrame:
        column = self._site_column
        return sites_table(self.results.predictions, self._images, column, self._models) if column else pd.DataFrame()

    @cached_property
    def further_points(self) -> pd.DataFrame:
        results, tables = self.results, []
        for locked in results.model.further_points:
            thresholds = pd.DataFrame(
                [(0, 0, *model, value) for model, value in locked.thresholds],
                columns=["repeat", "fold", *MODEL_COLUMNS, "threshold"],
            )
            dichotomy = locked.point.dichotomy(results.target)
            rows = further_point_table(results.predictions, dichotomy, thresholds, results.prevalence)
            tables.append(rows.assign(operating_point=locked.point.name))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @cached_property
    def updating(self) -> pd.DataFrame:
        """It is empty where the cohort is too small to update a model on."""
        results, data, target = self.results, self.results.predictions, self.results.target
        if min([*target.count_by_class(data.labels, data.groups).nlargest(2), data.group_count]) < MIN_GROUPS_TO_UPDATE:
            return pd.DataFrame()
        splitter = CrossValidation(UPDATING_FOLDS, UPDATING_REPEATS, 2, results.seed)
        try:
            folds = np.array(splitter.outer_folds(units_of(results.labelled.images), target))
        except InputError:
            return pd.DataFrame()
        return updating_table(data, results.primary_model, folds, results.proper_score)

    @cached_property
    def shift(self) -> pd.DataFrame:
        """It covers every scored patient, since it needs no label."""
        results, everyone, development = self.results, self.results.cohort.everyone, self.results.development
        rows, columns = model_rows(results.cohort.patients, results.primary_model), everyone.patient_columns
        new = [*row_moments(everyone.images, results.record.arms), *results.cohort.feature_moments]
        new += prediction_moments(results.target.values(rows, "probability"), rows["patient"], results.target)
        if columns is not None:
            wide = {arm: names for arm, names in development.wide_columns.items() if set(names) <= set(columns)}
            new += [*column_moments_like(columns, development.moments), *wide_moments(columns, wide)]
        return shift_table([*development.moments, *development.of(results.primary_model).predictions], new)

    @cached_property
    def _sites(self) -> pd.Series | None:
        """These are the sites of the rows, if there are several."""
        labelled, name = self.results.labelled, self.results.cohort.site_column
        if not name:
            return None
        sites = characteristic(labelled.images, labelled.patient_columns, name).cells.replace("", "(missing)")
        return sites if sites.nunique() > 1 else None

    @property
    def _site_column(self) -> str | None:
        return None if self._sites is None else self.results.cohort.site_column

    @property
    def _images(self) -> pd.DataFrame:
        images, column = self.results.labelled.images, self._site_column
        return images.assign(**{column: self._sites}) if column else images


@dataclass(frozen=True)
class Validation:
    model: TrainedModel
    development: Development
    cohorts: list[CohortResults]
    members: int

    @classmethod
    def of(cls, model: TrainedModel, cohorts: Sequence[ScoredCohort], members: int) -> "Validation":
        """Returns the validation of the models that scored these cohorts, all of which have labels."""
        record, config, scored = model.record, model.record.config, model_ids_in(cohorts[0].patients)
        primary = lead if (lead := record.primary_model(model.models)) in scored else scored[0]
        declared = [pair for pair in record.primary_comparisons if set(pair) <= set(scored)]
        # Of all a run's rules, only the CSV files have those that were neither leading nor declared.
        shown = main_models(model) if len(scored) == len(model.models) else scored
        shown = [primary, *(each for each in shown if each != primary)]
        development = development_of(model, shown)
        pairs = [(each, primary) for each in shown[1:] if (primary, each) not in declared]

        def results(cohort: ScoredCohort) -> CohortResults:
            rows = cohort.patients.dropna(subset="label").astype({"label": record.target.label_type})
            return CohortResults(
                rows.assign(repeat=0, fold=0).filter(patient_columns(record.target)).reset_index(drop=True),
                primary,
                pairs,
                declared,
                redundant=[each for each in scored if each not in shown],
                target=record.target,
                primary_metric=record.primary_metric.removesuffix("_per_fold"),
                margin=config.margin,
                prevalence=config.prevalence,
                bins=config.ece_bins,
                seed=config.seed,
                notes=cohort.everyone.notes,
                labels=record.printed_names,
                patient_ids=config.patient_ids,
                cohort=cohort,
                model=model,
                development=development,
            )

        return cls(model, development, list(map(results, cohorts)), members)

    @property
    def first(self) -> CohortResults:
        return self.cohorts[0]

    def titled(self, results: CohortResults, text: str) -> str:
        """Returns a title or a sentence under the cohort's name, where there are several cohorts."""
        return f"{results.cohort.name}: {text}" if len(self.cohorts) > 1 else text

    @cached_property
    def concerns(self) -> list[Concern]:
        every = ((each, concern) for each in self.cohorts for concern in each.concerns)
        own = [
            Concern(self.titled(each, c.text), c.advice, c.text_with_ids and self.titled(each, c.text_with_ids))
            for each, c in every
        ]
        return [*own, *([Concern(self.model.unchecked)] if self.model.unchecked else [])]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """These are the rows of each CSV file, which begin with their cohort."""
        by_cohort = {each.cohort.name: dict(_tables(each)) for each in self.cohorts}
        stacked = {
            name: pd.concat(own, names=["cohort", None]).reset_index("cohort").reset_index(drop=True)
            for name in FILES
            if (own := {cohort: tables[name] for cohort, tables in by_cohort.items() if name in tables})
        }
        return stacked | {"side_by_side": pd.DataFrame(self._side_by_side())}

    def _side_by_side(self) -> Iterator[dict[str, object]]:
        development, model = self.development, self.first.primary_model
        keys = dict(zip(MODEL_COLUMNS, model, strict=True))
        for score in development.of(model).scores:
            yield {"cohort": DEVELOPMENT, **keys, "patients": development.scored_units} | score.model_dump(
                exclude={"name"}
            )
        for results in self.cohorts:
            for each in headline_metrics(results):
                values = {key: getattr(each, key) for key in ("estimate", "low", "high", "no_skill")}
                size = len(results.predictions.ids)
                yield {"cohort": results.cohort.name, **keys, "patients": size, "metric": each.metric.name, **values}


def main_models(model: TrainedModel) -> list[ModelId]:
    """Returns the primary model, the declared ones, and the leading one of every other arm."""
    record, models = model.record, model.models
    leading = [record.leading_model(arm, models) for arm in record.arms]
    wanted = [record.primary_model(models), *(each for pair in record.primary_comparisons for each in pair), *leading]
    return [each for each in dict.fromkeys(wanted) if each in models] if not model.is_exported else list(models)


def _tables(results: CohortResults) -> Iterator[tuple[str, pd.DataFrame]]:
    cohort, target, clinical = results.cohort, results.target, results.clinical
    patients = published(cohort.patients, target.published, target)
    tables = {"patients": patients.assign(seen=patients["patient"].isin(cohort.seen)) if cohort.seen else patients}
    tables |= {} if cohort.everyone.is_table_alone else {"images": cohort.images}
    metrics = results.metrics[~results.metrics["metric"].str.endswith("_per_fold")]
    tables |= {"metrics": metrics, "comparisons": results.comparisons}
    tables |= {name: getattr(clinical, name) for name in COHORT_FILES}
    if len(further := clinical.further_points):
        point = results.record.config.deciding_point
        first = clinical.operating_points.assign(operating_point=point.name if point else "decision")
        tables["operating_points"] = pd.concat([first, further], ignore_index=True)
    return ((name, rows) for name, rows in tables.items() if len(rows) or name == "comparisons")
