"""Examines whether the label follows the site, and measures how far the AUROC falls when sites are kept apart."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cvrunner.audit import SITE_CHECK, SITES_KEPT_APART, Finding
from cvrunner.audit.leak import split_scores
from cvrunner.audit.shortcuts import MAX_COLUMNS, shortcut_finding
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted
from cvrunner.core.units import unit_noun, unit_numbers
from cvrunner.splits.cross_validation import CrossValidation, LeaveOneOut

MAX_REPEATS = 3


@dataclass(frozen=True)
class SiteCheck:
    """This is the check of one column that holds sites, or may. Nothing here alters the study's cohort or folds."""

    cohort: Cohort
    config: Config
    column: str
    values: pd.Series  # indexed by patient, who may have none of them, or several
    splits: pd.DataFrame | None  # the study's, if there is one

    @cached_property
    def finding(self) -> Finding:
        """This says whether the column alone predicts the label, and if so what to do."""
        sites = self._by_site.images["site"]
        common = sites.where(sites.isin(sites.value_counts().index[:MAX_COLUMNS]))
        finding = shortcut_finding(f"`{self.column}`", pd.get_dummies(common), self.cohort)
        if not finding.found:
            return replace(finding, check=SITE_CHECK, text=f"The column `{self.column}`. {finding.text}")
        return replace(finding, check=SITE_CHECK, advice=SITES_KEPT_APART if self._is_kept_apart else self._advice())

    @property
    def is_measurable(self) -> bool:
        """This is true if the label follows the sites, and they are enough to be kept apart."""
        return self.finding.found and bool(self._site_folds)

    @property
    def unmeasured(self) -> Finding:
        """This is the finding of a command that has no features to measure the drop with."""
        if not self.is_measurable or self._is_kept_apart:
            return self.finding
        title = self.cohort.target.concordance_name[1]
        advice = f"{self.finding.advice} `cvrunner audit` measures how far the {title} falls, with a frozen backbone."
        return replace(self.finding, advice=advice)

    def measured(self, features: np.ndarray, source: str) -> Finding:
        """Returns the finding with a probe's AUROC in folds of groups, and in folds of sites.

        `features` has one vector for each row of the cohort. The probe takes each unit's mean, which keeps it cheap.
        """
        if not self.is_measurable:
            return self.finding
        units, unit = self.cohort.units.drop(columns="site", errors="ignore"), unit_numbers(self.cohort.images)
        weights = (1 / np.bincount(unit)[unit]).astype(features.dtype)
        means = csr_array((weights, (unit, np.arange(len(unit))))) @ features
        try:
            folds = {"group": self._scheme.outer_folds(units, self.cohort.target), "site": self._site_folds}
        except InputError:  # `folds` need not suit a study that does not use it
            return self.finding
        scores = split_scores(replace(self.cohort, images=units), folds, means, self.config.probe_c)
        name, title = self.cohort.target.concordance_name
        auroc = scores.groupby("split_by")[f"patient_{name}"].mean()
        drop = (
            f"A probe on {source} has a {unit_noun(units)} {title} of {auroc['group']:.2f} in folds that mix the "
            f"values of `{self.column}`, and of {auroc['site']:.2f} in folds that keep them apart."
        )
        return replace(self.finding, text=f"{self.finding.text} {drop}")

    @cached_property
    def _by_site(self) -> Cohort:
        """This is the cohort as it would be if a flag named the column."""
        of_patient = self.values.sort_values().groupby(level=0).agg(" + ".join)
        sites = self.cohort.images["patient"].map(of_patient).fillna("")
        return replace(self.cohort.with_columns(site=sites), site_column="site")

    @cached_property
    def _is_kept_apart(self) -> bool:
        """The user's own splits, or other sites, may keep these apart although no flag names them."""
        if self.column == self.cohort.site_column or self.splits is None:
            return self.column == self.cohort.site_column
        rows = self.splits.query("inner == 0").join(self.values.to_frame("value"), on="patient", how="inner")
        rows = rows.assign(is_held_out=rows["role"] == "test")
        return bool((rows.groupby(["repeat", "fold", "value"])["is_held_out"].nunique() == 1).all())

    @property
    def _scheme(self) -> CrossValidation:
        config = self.config
        return CrossValidation(config.folds, min(config.repeats, MAX_REPEATS), config.inner_folds, config.seed)

    @cached_property
    def _can_group(self) -> bool:
        with suppress(InputError):
            return len(self._scheme.split(self._by_site.units, self.cohort.target)) > 0
        return False

    @cached_property
    def _site_folds(self) -> list[np.ndarray]:
        """These are the folds of `--group-by`, or else of `--leave-one-out`. There are none if both would refuse."""
        units, target = self._by_site.units, self.cohort.target
        if self._can_group:
            return self._scheme.outer_folds(units, target)
        with suppress(InputError):
            LeaveOneOut(self.config.inner_folds, self.config.seed).check(units, target)
            return [pd.factorize(units["site"])[0]]
        return []

    def _advice(self) -> str:
        """Returns advice that the study would accept, and that holds for a hospital and for a part of the body."""
        name, config = shlex.quote(self.column), self.config
        flag = f"`--group-by {name}`"
        if not self._site_folds:
            step = f"test the model at other sites, because too few of these have each class for {flag}"
        else:
            if not self._can_group:
                flag = f"`--leave-one-out {name}` (they are too few for {flag} in {config.folds} folds)"
            replaced = "splits" if config.splits else self.cohort.site_column
            step = f"run `cvrunner cv` with {flag}{f' in place of `{replaced}`' if replaced else ''}"
            step += ", and report that as the result at new sites"
            counts = self.values.index.value_counts().reindex(self.cohort.group_of.index)
            if lacking := int((counts != 1).sum()):
                step += f". First give it one value for each patient, which is not so for {counted(lacking, 'patient')}"
        advice = f"If `{self.column}` says where the patients were seen, {step}."
        if "site" in self.column:
            advice += f" If it is a part of the body, report the results for each, as `--subgroup {name}` gives them."
        return advice


def site_checks(cohort: Cohort, config: Config, splits: pd.DataFrame | None = None) -> list[SiteCheck]:
    """Returns a check of the column that a flag names as the sites, and of each whose name suggests sites."""
    named = cohort.site_column
    columns = {named: cohort.images.groupby("patient")[named].first()} if named else {}
    return [SiteCheck(cohort, config, *each, splits) for each in (columns | cohort.possible_sites).items()]


def with_site_findings(findings: Iterable[Finding], of_sites: Iterable[Finding]) -> list[Finding]:
    """Returns the findings with these on the sites, in place of any that an earlier command stored."""
    return [*of_sites, *(finding for finding in findings if finding.check != SITE_CHECK)]
