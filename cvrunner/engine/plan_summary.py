"""A study's plan in a line or two, before any training."""

import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.engine.estimate import trial_epochs
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import as_split, count_fits, curve_shares
from cvrunner.plan.study import Study
from cvrunner.splits.members import ROLES, fold_roles


def describe_plan(study: Study, splits: pd.DataFrame) -> list[str]:
    config = as_split(study.config, study.design, splits)
    if study.design == "cv":
        design = f"{config.folds} folds × {counted(config.repeats, 'repeat')}, {config.inner_folds} members a fold"
    else:
        design = "fixed split of " + ", ".join(f"{(splits['role'] == role).sum()} {role}" for role in ROLES)
        design += " units" if "unit" in splits else ""
    alike: dict[str, list[Arm]] = {}
    for arm in study.arms:
        epochs = f" for up to {counted(arm.epochs, 'epoch')}" if arm.epochs else ""
        alike.setdefault(arm.learner.description + epochs, []).append(arm)
    parts = [
        f"{counted(count_fits(splits, arms), 'fit')} of {', '.join(arm.name for arm in arms)} ({training})"
        for training, arms in alike.items()
    ]
    parts += [f"{name} with {counted(table.shape[1], 'column')}" for name, table in study.columns.items()]
    lines = [f"Plan: {'; '.join([design, *parts])}"]
    if searching := [arm for arm in study.arms if arm.search]:
        lines.append(_describe_search(searching, len(fold_roles(splits))))
    if shares := curve_shares(config):
        lines.append(
            f"Learning curve: the same again on {', '.join(f'{share:.0%}' for share in shares)} of the training groups"
        )
    return [*lines, *(f"Warning: {warning}" for warning in study.warnings)]


def _describe_search(arms: list[Arm], folds: int) -> str:
    trials = [arm.search.trials for arm in arms if arm.search]
    each = " or ".join(map(str, sorted(set(trials))))
    line = f"Search: up to {folds * sum(trials):,} trials, {each} for each fold and backbone"
    if most := folds * sum(count * arm.epochs for count, arm in zip(trials, arms, strict=True)):
        expected = folds * sum(sum(trial_epochs(arm, arm.epochs)) for arm in arms)
        line += f"; about {expected:,} epochs under ASHA, and at most {most:,}"
    return line
