"""A study: several arms and rules, on one cohort and one way to split it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.column_model import MANY_COLUMNS, USUAL_PENALTY
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import infer_types, matching
from cvrunner.cohort.periods import DATE_KEY
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.sheets import column_name
from cvrunner.config.config import Config
from cvrunner.config.read_options import file_options_of, read_options_of
from cvrunner.config.training import MAX_COLUMNS
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design, ModelId, Pair, find_model
from cvrunner.core.phrases import truncated_list
from cvrunner.plan.arms import Arm, arms_of, reads_image_files, reads_only_columns, scan_options
from cvrunner.plan.defaults import with_defaults
from cvrunner.plan.unused_settings import unused_settings
from cvrunner.splits.cross_validation import CrossValidation, LeaveOneOut
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import Splitter
from cvrunner.splits.own import OwnSplits
from cvrunner.splits.own.files import SplitFiles
from cvrunner.splits.own.matching import IdColumns
from cvrunner.splits.temporal import Temporal
from cvrunner.targets.interface import Target, ThresholdCriterion
from cvrunner.targets.penalty import AUTO, Penalty


@dataclass(frozen=True)
class Study:
    """It has passed every check that needs no pixels."""

    design: Design
    config: Config
    cohort: Cohort
    scheme: Splitter
    arms: list[Arm]  # those that have images
    columns: dict[str, pd.DataFrame]  # of the arms that have them; one row a unit
    arm_set: ArmSet  # of all arms
    rules: list[Aggregator]
    declared: list[Pair]
    warnings: list[str]  # about the settings
    note_on_defaults: str = ""

    @property
    def threshold_criterion(self) -> ThresholdCriterion | None:
        """Each fold chooses its thresholds by this, if it chooses any."""
        if "grade_rule" in self.cohort.target.analysis_keys and self.config.grade_rule != "likeliest":
            return self.config.grade_rule, 0
        point = self.config.deciding_point
        return point.criterion if point else self.cohort.target.threshold_criterion

    @property
    def penalties(self) -> dict[str, Penalty]:
        """Each arm's regression on its columns has this penalty."""
        penalties: dict[str, Penalty] = {}
        for name, table in self.columns.items():
            usual: Penalty = (
                AUTO if self.cohort.target.chooses_penalty or table.shape[1] > MANY_COLUMNS else USUAL_PENALTY
            )
            given = self.config.of_arm(name).penalty
            penalties[name] = usual if given is None else given
        return penalties

    @property
    def users_modules(self) -> frozenset[str]:
        """A task must carry these modules to run the user's rules."""
        return frozenset(rule.module for rule in self.rules if rule.module)


def configured_cohort(
    config: Config, out: Path, table: pd.DataFrame | None = None, labels_of_others: Collection[str] = ()
) -> Cohort:
    """Reads the cohort from the config's `data`, or from `table` in its place."""
    options = replace(read_options_of(config), has_image_files=reads_image_files(config)).of_scans(scan_options(config))
    options = replace(options, may_lack=["image"] if reads_only_columns(config) else [])
    return read_cohort(data_of(config, out, table), replace(options, labels_of_others=labels_of_others))


def data_of(config: Config, out: Path, table: pd.DataFrame | None) -> Path | pd.DataFrame:
    if table is not None:
        return table
    if config.data is None:
        raise InputError("Say where the images are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    if out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {out} lies inside the data folder, which is never written to.")
    return config.data


def prepare(
    design: Design,
    config: Config,
    cohort: Cohort | None = None,
    begun: Config | None = None,
    make_arms: Callable[[Config], list[Arm]] = arms_of,
) -> Study:
    """Checks the settings against the cohort, which is read here unless the caller has read it already.

    `begun` is the config of the run that the folder holds, if it holds one.
    """
    given = config.for_design(design)
    cohort = cohort or configured_cohort(given, given.out_path)
    config, note = with_defaults(given, cohort, begun)
    if "unit" in cohort.images and not config.unit:  # the labels asked for it
        config = config.model_copy(update={"unit": ["image"]})
    scheme = scheme_of(design, config, cohort)
    try:
        of_labels = cohort.target.check_labels(cohort.units["label"].to_numpy())
        cohort = replace(cohort, notes=[*cohort.notes, *of_labels, *scheme.check(cohort.units, cohort.target)])
    except InputError as error:
        raise InputError("\n".join([str(error), *cohort.notes])) from None
    _require_keys_of_outcome(config, cohort.target)
    arms, rules, columns = make_arms(config), _rules(config, cohort.target), _columns(config, cohort)
    with_images = [arm.name for arm in arms]
    names = [arm.name for arm in config.arms] or with_images
    without_images = [name for name in names if name not in with_images]
    arm_set = ArmSet(names, list(columns), without_images, config.select == "validation")
    declared = _declared_pairs(config, arm_set.models(rules), arm_set.primary)
    methods = [method for _, method in arm_set.models(rules)]
    if given.primary_method and given.primary_method not in methods:
        raise InputError(f"`primary_method: {given.primary_method}` gives no results with these arms.")
    warnings = unused_settings(design, given, cohort, arms, arm_set, methods)
    config = config.model_copy(update={"methods": [rule.name for rule in rules]})
    return Study(design, config, cohort, scheme, arms, columns, arm_set, rules, declared, warnings, note)


def split_cohort(study: Study, audited: Cohort) -> pd.DataFrame:
    """Splits the cohort after the audit, because only the pixels can show that two groups must be joined."""
    try:
        return study.scheme.split(audited.units, audited.target)
    except InputError as error:
        if audited.units.equals(study.cohort.units):
            raise
        raise InputError(f"{error}\nGroups that share identical images were joined; see --duplicates.") from None


def scheme_of(design: Design, config: Config, cohort: Cohort) -> Splitter:
    fixed = FixedSplit(config.train_fraction, config.validation_fraction, config.seed)
    if config.leave_one_out:
        if design != "cv" or not cohort.site_column:
            raise InputError(
                "--leave-one-out belongs to cv, and names a column of sites, not the patient or the group."
            )
        return LeaveOneOut(config.inner_folds, config.seed)
    if cohort.first_held_out_date:
        if design != "cv":
            raise InputError("--date-column belongs to cv, which then holds out the latest patients.")
        if cohort.site_column:
            raise InputError("--date-column cuts through every site, so it cannot go with sites in --group-by.")
        dates = cohort.images.set_index("patient")[DATE_KEY]
        return Temporal(dates, cohort.first_held_out_date, config.inner_folds, config.seed)
    if config.splits:
        fold_column = config.fold_column and column_name(config.fold_column)
        files = SplitFiles(config.splits, fold_column, file_options_of(config, "splits_sheet"))
        patient, image = (column_name(getattr(config, f"{role}_column") or role) for role in ("patient", "image"))
        names = IdColumns(cohort.images, patient, image, list(map(column_name, config.unit)))
        return OwnSplits(files, names, design, config.inner_folds, fixed)
    return CrossValidation(config.folds, config.repeats, config.inner_folds, config.seed) if design == "cv" else fixed


def _require_keys_of_outcome(config: Config, target: Target) -> None:
    for point in config.operating_point:
        point.dichotomy(target)
    if config.prevalence and "prevalence" not in target.analysis_keys:
        other = f"has {len(target.classes)}" if target.predicts_classes else f"is {target.kind}"
        raise InputError(f"`prevalence` is for two classes, and this outcome {other}.")
    target.require_margin(config.margin, config.primary_metric)


def _rules(config: Config, target: Target) -> list[Aggregator]:
    ours = config.methods if "methods" in config.model_fields_set else default_methods(type(target))
    names = [*ours, *(rule.name for rule in config.rules), config.primary_method or "mean"]
    rules = rules_named(list(dict.fromkeys(names)), config.rules, config.top_k)
    if unsuited := [rule.name for rule in rules if not isinstance(target, rule.suits)]:
        raise InputError(f"These methods have no meaning with --outcome {target.kind}: {truncated_list(unsuited)}.")
    return rules


def _columns(config: Config, cohort: Cohort) -> dict[str, pd.DataFrame]:
    tables = {}
    for arm in (arm for arm in config.arms if arm.columns):
        if len(names := cohort.columns_named(arm.columns)) > MAX_COLUMNS:
            raise InputError(f"The arm {arm.name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
        categorical = [name for each in arm.categorical for name in matching(column_name(each), names)]
        tables[arm.name] = table = infer_types(cohort.patient_columns, names, categorical)
        if config.of_arm(arm.name).penalty == 0 and 2 * len(names) > len(table):
            raise InputError(
                f"The arm {arm.name} has {len(names):,} columns for {len(table):,} patients, which is too many for "
                "`penalty: 0`. Use `penalty: auto`."
            )
    return tables


def _declared_pairs(config: Config, series: list[ModelId], primary: str) -> list[Pair]:
    pairs: list[Pair] = []
    for comparison in config.primary_comparisons:
        pair = find_model(comparison.method, series, primary), find_model(comparison.reference, series, primary)
        if pair[0] == pair[1] or pair in pairs or pair[::-1] in pairs:
            raise InputError(f"primary_comparisons: {comparison.method} against {comparison.reference} adds nothing.")
        pairs.append(pair)
    return pairs
