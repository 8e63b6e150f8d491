"""Computes the tables that a clinical journal asks for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.calibration_lines import calibration_lines_table
from cvrunner.evaluation.clinical.characteristics import cohort_table
from cvrunner.evaluation.clinical.curves import decision_curve_table, learning_curve_table
from cvrunner.evaluation.clinical.operating_points import operating_points_table
from cvrunner.evaluation.clinical.subgroups import sites_table, subgroups_table
from cvrunner.evaluation.metrics import no_skill_table
from cvrunner.evaluation.predictions import model_rows

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# The name of each is also that of its file.
PREDICTION_FILES = ("operating_points", "calibration_lines", "no_skill", "decision_curve")
RUN_FILES = ("cohort", "subgroups", "sites", "learning_curve")


@dataclass(frozen=True)
class ClinicalResults:
    """Each table is computed when it is first needed. One that a study lacks is empty."""

    results: "Results"

    @cached_property
    def operating_points(self) -> pd.DataFrame:
        results = self.results
        return operating_points_table(results.predictions, results.prevalence)

    @cached_property
    def calibration_lines(self) -> pd.DataFrame:
        return calibration_lines_table(self.results.predictions)

    @cached_property
    def no_skill(self) -> pd.DataFrame:
        return no_skill_table(self.results.predictions)

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        return decision_curve_table(self.results.predictions, self._models)

    @cached_property
    def cohort(self) -> pd.DataFrame:
        if not (run := self.results.run):
            return pd.DataFrame()
        stored, record, target = run.stored, run.stored.record, self.results.target
        return cohort_table(stored.images, target, stored.columns, record.site_column, record.row_noun)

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
        return list(dict.fromkeys([*plain.featured_models, *results.featured_models]))

    def no_skill_score(self, metric: str) -> float:
        """Returns what giving everyone the classes' shares would score, or NaN for a metric without such a value."""
        scores = self.no_skill.set_index("metric")["estimate"].dropna().to_dict()
        return scores.get(metric.removesuffix("_per_fold"), float("nan"))

    @property
    def mean_site_auroc(self) -> pd.Series | None:
        """This is the primary model's row of sites.csv, if sites were held out in turn and any has an AUROC."""
        if not self.results.sites_held_out:
            return None
        rows = model_rows(self.sites, self.results.primary_model).query("scope == 'mean' and metric == 'auroc'")
        return rows.iloc[0] if rows["estimate"].notna().any() else None
