"""Plans a study's permutation tests: which arms can have one, how their groups are shuffled, and in which batches."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.permutations import PERMUTATIONS_VERSION, GroupShuffle
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.fingerprint import fingerprint
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan
from cvrunner.plan.unused_settings import why_not_permuted

# So many permutations make one task. More `permutations` later reuse the full batches.
BATCH = 20


@dataclass(frozen=True)
class PermutationTest:
    arm: str
    probe: Arm | None  # None for an arm of columns alone
    rule: Aggregator
    metric: str
    shuffle: GroupShuffle
    batches: dict[str, range]  # the numbers of the permutations, by the name of their stored scores
    why_untested: str


def permutation_tests(plan: Plan) -> list[PermutationTest]:
    """Returns one for each arm. That of an arm which cannot be tested has no batches."""
    if not (count := plan.config.permutations):
        return []
    shuffle, metric, tests = _shuffle(plan), _metric(plan), []
    # Number 0 is the true labels, which pass through the same code as the shuffled ones.
    parts = [range(start + bool(start), min(start + BATCH, count) + 1) for start in range(0, count, BATCH)]
    for name in plan.study.arm_set.arms:
        arm, rule = next((arm for arm in plan.arms if arm.name == name), None), _rule(plan, name)
        why = why_not_permuted(arm) if arm else ""
        if shuffle.groups_unmoved > shuffle.groups.max():
            why = "no two groups are alike enough in size and site to trade labels"
        folds = [fold.name for fold in plan.folds]
        key = fingerprint(PERMUTATIONS_VERSION, folds, name, rule.name, metric, shuffle.blocks.tolist())
        batches = {f"r{n}-{fingerprint(key, part[0], part[-1])}": part for n, part in enumerate([] if why else parts)}
        tests.append(PermutationTest(name, arm, rule, metric, shuffle, batches, why))
    return tests


def _rule(plan: Plan, arm: str) -> Aggregator:
    """Returns the primary method if the arm has it and it is cheap to fit, and else `mean`."""
    rules = {rule.name: rule for rule in plan.study.rules}
    rule = rules[plan.config.primary_method or "mean"]
    has_it = rule.traits.uses == "each" and arm not in plan.study.arm_set.without_images
    return rule if has_it and rule.can_be_refitted else rules["mean"]


def _metric(plan: Plan) -> str:
    """Returns the metric that the report leads with."""
    target, labels = plan.target, plan.units["label"].to_numpy()
    per_fold = f"{target.discrimination_metric}_per_fold"
    has_folds = len(plan.folds) > 1 and any(target.is_informative(labels[f.roles[0] == "test"]) for f in plan.folds)
    return (
        per_fold
        if has_folds and any(each.name == per_fold for each in target.metrics)
        else target.discrimination_metric
    )


def _shuffle(plan: Plan) -> GroupShuffle:
    """Patients of different sites, periods or given folds may differ anyway, so no label moves between those."""
    units = replace(plan.study.cohort, images=plan.images).units
    blocks = pd.DataFrame({"site": units.get("site", "")}, index=units.index)
    if plan.config.has_given_folds:
        first = [fold.roles[0] == "test" for fold in plan.folds if fold.repeat == plan.folds[0].repeat]
        blocks["fold"] = np.select(first, list(range(len(first))), -1)
    return GroupShuffle(
        pd.factorize(units["group"])[0], blocks.groupby(list(blocks)).ngroup().to_numpy(), plan.config.seed
    )
