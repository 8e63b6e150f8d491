"""Computes the tables that a clinical journal asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.aggregation.coefficients import coefficients_table
from cvrunner.cohort.sheets import column_name
from cvrunner.core.model_ids import ModelId
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.clinical import time_to_event
from cvrunner.evaluation.clinical.calibration_lines import calibration_lines_table
from cvrunner.evaluation.clinical.characteristics import cohort_table
from cvrunner.evaluation.clinical.curves import decision_curve_table, learning_curve_table
from cvrunner.evaluation.clinical.operating_points import operating_points_table
from cvrunner.evaluation.clinical.subgroups import sites_table, subgroups_table
from cvrunner.evaluation.metrics import no_skill_table
from cvrunner.evaluation.predictions import Predictions, model_rows
from cvrunner.report.operating_points import further_points_table
from cvrunner.report.permutations import permutations_table
from cvrunner.targets.classification import Classification
from cvrunner.targets.survival import Survival

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# The name of each is also that of its file.
PREDICTION_FILES = ("operating_points", "calibration_lines", "no_skill", "decision_curve", "risk_groups")
RUN_FILES = ("cohort", "subgroups", "sites", "learning_curve", "coefficients", "permutations")
FEW_COLUMNS = 20


@dataclass(frozen=True)
class ClinicalResults:
    """Each table is computed when it is first needed. One that a study lacks is empty."""

    results: "Results"

    @cached_property
    def operating_points(self) -> pd.DataFrame:
        results = self.results
        return operating_points_table(results.predictions, results.prevalence)

    @cached_property
    def further_points(self) -> pd.DataFrame:
        return further_points_table(self.results)

    @cached_property
    def permutations(self) -> pd.DataFrame:
        return permutations_table(self.results)

    @cached_property
    def calibration_lines(self) -> pd.DataFrame:
        return calibration_lines_table(self.results.predictions)

    @cached_property
    def no_skill(self) -> pd.DataFrame:
        return no_skill_table(self.results.predictions)

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        return self._by_target({Classification: decision_curve_table, Survival: time_to_event.decision_curve_table})

    @cached_property
    def risk_groups(self) -> pd.DataFrame:
        return self._by_target({Survival: time_to_event.risk_groups_table})

    def _by_target(self, makers: Mapping[type, Callable[[Predictions, list[ModelId]], pd.DataFrame]]) -> pd.DataFrame:
        suited = [make for kind, make in makers.items() if isinstance(self.results.target, kind)]
        return suited[0](self.results.predictions, self._models) if suited else pd.DataFrame()

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        arms = self.results.stored.column_models if self.results.run else {}
        tables = {arm: coefficients_table(members, self.results.target) for arm, members in arms.items()}
        return pd.concat(tables, names=["backbone", None]).reset_index("backbone") if tables else pd.DataFrame()

    @cached_property
    def cohort(self) -> pd.DataFrame:
        if not (run := self.results.run):
            return pd.DataFrame()
        stored, record, target = run.stored, run.stored.record, self.results.target
        columns = None if stored.columns is None else stored.columns.drop(columns=self.columns_not_described)
        return cohort_table(stored.images, target, columns, record.site_column, record.row_noun)

    @cached_property
    def columns_not_described(self) -> list[str]:
        """Table 1 leaves out these of the run's columns. It has those that are named for it, or that the study uses."""
        record, columns = self.results.record, self.results.stored.columns
        ids = [*unit_columns(self.results.held_out), record.site_column]
        every = [] if columns is None else [name for name in columns if name not in ids]
        if not record.characteristics and len(every) <= FEW_COLUMNS:
            return []
        # An arm of many columns, such as genes or radiomic features, is no description of the patients.
        used = [name for arm in record.arms.values() if len(arm.columns) <= FEW_COLUMNS for name in arm.columns]
        kept = {*record.characteristics, *map(column_name, record.config.subgroup), *used}
        return [name for name in every if name not in kept]

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        results = self.results
        if not results.run or results.stored.columns is None or not (names := results.record.config.subgroup):
            return pd.DataFrame()
        columns, models = results.stored.columns, self._models
        return subgroups_table(results.predictions, columns, names, models)

    @cached_property
    def sites(self) -> pd.DataFrame:
        results = self.results
        if not results.run or not (column := results.record.site_column):
            return pd.DataFrame()
        images, models = results.stored.images, self._models
        return sites_table(results.predictions, images, column, models)

    @cached_property
    def learning_curve(self) -> pd.DataFrame:
        if not (run := self.results.run) or run.stored.curve.empty:
            return pd.DataFrame()
        return learning_curve_table(run.stored.curve, self.results.target, self.results.primary_metric)

    @property
    def _models(self) -> list[ModelId]:
        """The long tables have the featured models, and those that would be if `mean` led and all were shown."""
        results = self.results
        plain = (
            replace(results, primary_model=(results.record.primary, "mean"), redundant=()) if results.run else results
        )
        featured = dict.fromkeys([*plain.featured_models, *results.featured_models])
        return [model for model in featured if model in results.predictions.probabilities]

    def no_skill_score(self, metric: str) -> float:
        """Returns what giving everyone the same prediction would score, or NaN for a metric without such a value."""
        scores = self.no_skill.set_index("metric")["estimate"].dropna().to_dict()
        return scores.get(metric.removesuffix("_per_fold"), float("nan"))

    @property
    def mean_of_sites(self) -> pd.Series | None:
        """This is the primary model's mean AUROC or C-index in sites.csv, if sites were held out and any has one."""
        name = self.results.target.discrimination_metric
        if not (self.results.sites_held_out and self.results.target.metric(name).ranks):
            return None
        rows = model_rows(self.sites, self.results.primary_model).query("scope == 'mean' and metric == @name")
        return rows.iloc[0] if rows["estimate"].notna().any() else None
