"""Finds the settings that a study will not read, because one that is ignored in silence can pass for a finding."""

from collections.abc import Iterator, Sequence

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import Config
from cvrunner.config.training import Training
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import truncated_list
from cvrunner.inputs import INPUTS
from cvrunner.plan.arms import Arm

# These choose what an arm is, so they are read wherever there is an arm that trains.
CHOOSING_KEYS = {"frozen", "learner", "search", "model_arguments"}


def unused_settings(
    design: Design, config: Config, cohort: Cohort, arms: Sequence[Arm], arm_set: ArmSet, methods: Sequence[str]
) -> list[str]:
    """Returns a warning for each cause. `methods` are those that give results. A key at its default counts as unset."""
    changed = [key for key in config.model_fields_set if getattr(config, key) != _default(key)]
    warnings = list(_of_arms(config, arms))
    of_arms = {*Training.model_fields, *(key for kind in INPUTS for key in kind.uses)}
    read = {key for arm in arms for key in _read_by(arm) if key not in config.own_keys(arm.name)}
    read |= {"penalty" for own in config.arms if own.columns and "penalty" not in own.overrides}
    if keys := sorted(of_arms.intersection(changed) - read):
        warnings.append(f"No arm reads {truncated_list(keys)}.")
    for names, is_read, cause in _conditions(design, config, cohort, arms, arm_set, methods):
        if not is_read and (keys := [key for key in names if key in changed]):
            warnings.append(f"This study ignores {truncated_list(keys)}, because {cause}.")
    if "methods" in changed and (idle := [name for name in config.methods if name not in methods]):
        warnings.append(f"These methods give no results with these arms: {truncated_list(idle)}.")
    for arm in arms if config.permutations else ():
        if why := why_not_permuted(arm):
            warnings.append(f"`permutations` cannot test {arm.name}: {why}.")
    return warnings


def why_not_permuted(arm: Arm) -> str:
    """Returns why an arm cannot have a permutation test, or nothing if it can."""
    if not arm.learner.is_linear:
        return "each permutation would train every network again, which is done only for probes and columns"
    return "its search chose settings by the true labels, and is not run again" if arm.search else ""


def _default(key: str) -> object:
    return Config.model_fields[key].get_default(call_default_factory=True)


def _read_by(arm: Arm) -> set[str]:
    patience = set() if arm.stops_early else {"plateau_patience", "stop_patience"}
    return (arm.uses | CHOOSING_KEYS) - patience - set(arm.search.space if arm.search else ())


def _of_arms(config: Config, arms: Sequence[Arm]) -> Iterator[str]:
    for own in config.arms:
        arm = next((arm for arm in arms if arm.name == own.name), None)
        read = (_read_by(arm) if arm else set()) | ({"penalty"} if own.columns else set())
        if keys := [key for key in own.overrides if key not in read]:
            cause = f"its learner is {arm.learner.name}" if arm else "it has only columns"
            if arm and arm.learner.is_linear and keys == ["probe_c"] and not arm.search:
                cause = "it has a `penalty`"
            elif arm and arm.uses.issuperset(keys):
                cause = "its schedule or its search decides that"
            yield f"The arm {own.name} ignores {truncated_list(keys)}: {cause}."


def _conditions(
    design: Design, config: Config, cohort: Cohort, arms: Sequence[Arm], arm_set: ArmSet, methods: Sequence[str]
) -> list[tuple[tuple[str, ...], object, str]]:
    """Returns the keys that only some studies read, with whether this one does, and why it may not."""
    is_cv, has_scans = design == "cv", any(arm.input.reads_scans for arm in arms)
    return [
        (("folds", "repeats", "inner_folds"), is_cv, "a fixed split has no folds"),
        (("folds", "repeats"), not (is_cv and config.has_given_folds), "its folds are given"),
        (("train_fraction", "validation_fraction"), not is_cv, "they belong to a fixed split"),
        (("splits_sheet", "fold_column"), config.splits, "it has no `splits`"),
        (("patients_id_column", "patients_sheet"), config.patients, "it has no table of `patients`"),
        (("intensity", "orientation"), cohort.has_image_files or has_scans, "it reads no images"),
        (("mask_column", "sequence_column", "point_columns"), has_scans, "no arm reads scans"),
        (("select",), len(arm_set.candidates) > 1, "it has no two arms to choose from"),
        (("grade_rule",), "grade_rule" in cohort.target.analysis_keys, "it has no grades"),
        (("calibration", "ece_bins"), cohort.target.predicts_classes, "its outcome has no classes"),
        (("top_k",), "top_k" in methods, "top_k is not among its methods"),
        (("calibration", "keep_weights"), arms, "its arms have only columns"),
        (("patient_ids",), config.report, "it writes no report"),
        (("retries", "wait_minutes", "max_concurrent_fits"), config.executor == "ray", "it runs in this process"),
    ]
