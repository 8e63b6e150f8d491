"""A study: several arms and rules, on one cohort and one way to split it."""

from dataclasses import dataclass, replace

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
from cvrunner.plan.data import configured_cohort, opening_of
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import Scheme
from cvrunner.splits.own import OwnSplits
from cvrunner.splits.own.files import SplitFiles
from cvrunner.splits.own.matching import Names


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


def prepare(design: Design, config: Config, cohort: Cohort | None = None) -> Study:
    """`cohort` is the config's, where the caller has read it already."""
    config = config.for_design(design)
    cohort = cohort or configured_cohort(config, config.out_path)
    scheme = _scheme(design, config, cohort)
    try:
        cohort = replace(cohort, notes=[*cohort.notes, *scheme.check(cohort.units, cohort.outcome)])
    except InputError as error:
        raise InputError("\n".join([str(error), *cohort.notes])) from None
    arms, rules = arms_of(config), rules_named(config.methods)
    selected = config.select == "validation" and len(arms) > 1
    primary = SELECTED[0] if selected else arms[0].name
    series = series_of([arm.name for arm in arms], rules, selected)
    return Study(design, config, cohort, scheme, arms, rules, primary, _declared_pairs(config, series, primary))


def split_cohort(study: Study, audited: Cohort) -> pd.DataFrame:
    """After the audit, because only the pixels can show that two groups must be joined."""
    try:
        return study.scheme.split(audited.units, audited.outcome)
    except InputError as error:
        if audited.units.equals(study.cohort.units):
            raise
        raise InputError(f"{error}\nGroups that share identical images were joined; see --duplicates.") from None


def _scheme(design: Design, config: Config, cohort: Cohort) -> Scheme:
    fixed = FixedSplit(config.train_fraction, config.validation_fraction, config.seed)
    if config.splits:
        fold_column = config.fold_column and column_name(config.fold_column)
        files = SplitFiles(config.splits, fold_column, opening_of(config, "splits_sheet"))
        patient, image = (column_name(getattr(config, f"{role}_column") or role) for role in ("patient", "image"))
        names = Names(cohort.images, patient, image, list(map(column_name, config.unit)))
        return OwnSplits(files, names, design, config.inner_folds, fixed)
    return CrossValidation(config.folds, config.repeats, config.inner_folds, config.seed) if design == "cv" else fixed


def _declared_pairs(config: Config, series: list[Series], primary: str) -> list[Pair]:
    pairs: list[Pair] = []
    for comparison in config.primary_comparisons:
        pair = find_series(comparison.method, series, primary), find_series(comparison.reference, series, primary)
        if pair[0] == pair[1] or pair in pairs or pair[::-1] in pairs:
            raise InputError(f"primary_comparisons: {comparison.method} against {comparison.reference} adds nothing.")
        pairs.append(pair)
    return pairs
