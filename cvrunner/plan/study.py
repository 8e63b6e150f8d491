"""A study: several arms and rules, on one cohort and one way to split it."""

from dataclasses import dataclass

import pandas as pd

from cvrunner.aggregation.rules import rules_named
from cvrunner.aggregation.rules.interface import Rule, series_of
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.sheets import column_name
from cvrunner.core.design import Design
from cvrunner.core.errors import InputError
from cvrunner.core.series import SELECTED, Pair, Series, find_series
from cvrunner.plan.arms import Arm, arms_of
from cvrunner.plan.config import Config
from cvrunner.plan.data import configured_cohort
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import Scheme
from cvrunner.splits.own_file import OwnSplits


@dataclass(frozen=True)
class Study:
    """It has passed every check that needs no pixels."""

    design: Design
    config: Config
    cohort: Cohort
    scheme: Scheme
    arms: list[Arm]
    rules: list[Rule]
    primary: str
    declared: list[Pair]


def prepare(design: Design, config: Config, table: pd.DataFrame | None = None) -> Study:
    """`table` stands in for the config's `data`."""
    config = config.for_design(design)
    cohort, scheme = configured_cohort(config, config.out_path, table), _scheme(design, config)
    scheme.check(cohort.patients, cohort.outcome)
    arms, rules = arms_of(config), rules_named(config.methods)
    selected = config.select == "validation" and len(arms) > 1
    primary = SELECTED[0] if selected else arms[0].name
    series = series_of([arm.name for arm in arms], rules, selected)
    return Study(design, config, cohort, scheme, arms, rules, primary, _declared_pairs(config, series, primary))


def split_cohort(study: Study, audited: Cohort) -> pd.DataFrame:
    """After the audit, because only the pixels can show that two groups must be joined."""
    try:
        return study.scheme.split(audited.patients, audited.outcome)
    except InputError as error:
        if audited.patients.equals(study.cohort.patients):
            raise
        raise InputError(f"{error}\nGroups that share identical images were joined; see --duplicates.") from None


def _scheme(design: Design, config: Config) -> Scheme:
    if config.splits:
        column = column_name(config.patient_column or "patient")
        return OwnSplits(config.splits, column, design, config.inner_folds, config.seed)
    if design == "cv":
        return CrossValidation(config.folds, config.repeats, config.inner_folds, config.seed)
    return FixedSplit(config.train_fraction, config.validation_fraction, config.seed)


def _declared_pairs(config: Config, series: list[Series], primary: str) -> list[Pair]:
    pairs: list[Pair] = []
    for comparison in config.primary_comparisons:
        pair = find_series(comparison.method, series, primary), find_series(comparison.reference, series, primary)
        if pair[0] == pair[1] or pair in pairs or pair[::-1] in pairs:
            raise InputError(f"primary_comparisons: {comparison.method} against {comparison.reference} adds nothing.")
        pairs.append(pair)
    return pairs
