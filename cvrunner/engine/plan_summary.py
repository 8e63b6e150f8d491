"""A study's plan in a line or two, before any training."""

import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.engine.estimate import trial_epochs
from cvrunner.plan.plan import as_split, count_fits
from cvrunner.plan.study import Study
from cvrunner.splits.members import ROLES, fold_roles


def describe_plan(study: Study, splits: pd.DataFrame) -> list[str]:
    config, arm = as_split(study.config, study.design, splits), study.arms[0]
    if study.design == "cv":
        design = f"{config.folds} folds × {counted(config.repeats, 'repeat')}, {config.inner_folds} members a fold"
    else:
        design = "fixed split of " + ", ".join(f"{(splits['role'] == role).sum()} {role}" for role in ROLES)
        design += " units" if "unit" in splits else ""
    training = arm.learner.description + (f" for up to {counted(arm.epochs, 'epoch')}" if arm.epochs else "")
    fits = f"{counted(count_fits(splits, study.arms), 'fit')} of {', '.join(arm.name for arm in study.arms)}"
    lines = [f"Plan: {design}; {fits}, {training}"]
    if arm.search:
        searches = len(fold_roles(splits)) * len(study.arms)
        trials = searches * arm.search.trials
        lines.append(f"Search: up to {trials:,} trials, {arm.search.trials} for each fold and backbone")
        if arm.epochs:
            expected = searches * sum(trial_epochs(arm, arm.epochs))
            lines[-1] += f"; about {expected:,} epochs under ASHA, and at most {trials * arm.epochs:,}"
    return lines
