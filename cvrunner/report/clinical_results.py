"""The measures that a clinical journal asks for, as tables. One that a study lacks is empty."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.evaluation import clinical

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# The name of each is also that of its file.
OF_PREDICTIONS = ("operating_points", "calibration_lines", "no_skill", "decision_curve")
OF_A_RUN = ("cohort", "subgroups", "sites", "learning_curve")


@dataclass(frozen=True)
class ClinicalResults:
    results: "Results"

    @cached_property
    def operating_points(self) -> pd.DataFrame:
        results = self.results
        return clinical.operating_points_table(results.predictions, results.thresholds, results.prevalence)

    @cached_property
    def calibration_lines(self) -> pd.DataFrame:
        return clinical.calibration_lines_table(self.results.predictions)

    @cached_property
    def no_skill(self) -> pd.DataFrame:
        return clinical.no_skill_table(self.results.predictions)

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        return clinical.decision_curve_table(self.results.predictions, self.results.featured)

    @cached_property
    def cohort(self) -> pd.DataFrame:
        if not (run := self.results.run):
            return pd.DataFrame()
        stored, target = run.stored, self.results.target
        return clinical.cohort_table(stored.images, target, stored.columns, stored.record.site_column, run.row_noun)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        results, run = self.results, self.results.run
        if not run or run.stored.columns is None or not (names := run.stored.record.config.subgroup):
            return pd.DataFrame()
        columns = run.stored.columns
        return clinical.subgroups_table(results.predictions, columns, names, results.featured, results.thresholds)

    @cached_property
    def sites(self) -> pd.DataFrame:
        results, run = self.results, self.results.run
        if not run or not (column := run.stored.record.site_column):
            return pd.DataFrame()
        images = run.stored.images
        return clinical.sites_table(results.predictions, images, column, results.featured, results.thresholds)

    @cached_property
    def learning_curve(self) -> pd.DataFrame:
        if not (run := self.results.run) or run.stored.curve.empty:
            return pd.DataFrame()
        return clinical.learning_curve_table(run.stored.curve, self.results.target, self.results.primary_metric)

    def without_skill(self, metric: str) -> float:
        """What giving everyone the classes' shares would score. NaN for a metric that has no such value."""
        scores = self.no_skill.set_index("metric")["estimate"].dropna().to_dict()
        return scores.get(metric.removesuffix("_per_fold"), float("nan"))

    def over_sites(self, scope: str, metric: str = "auroc") -> pd.Series | None:
        """The primary model's `mean` or `spread`, if sites were held out in turn and it is defined."""
        if not (self.results.run and self.results.run.sites_held_out):
            return None
        rows, (arm, method) = self.sites.dropna(subset="estimate"), self.results.reference
        own = rows[(rows[["scope", "metric", "backbone", "method"]] == [scope, metric, arm, method]).all(axis=1)]
        return own.iloc[0] if len(own) else None
