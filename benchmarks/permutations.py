"""How often the permutation test rejects where there is nothing to learn: `python -m benchmarks.permutations`.

Each synthetic cohort has groups of one or two patients. Those of a group share their label and most of their features.
"""

import argparse

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.permutations import GroupShuffle, PermutationJob, ProbeRecipe, permuted_scores
from cvrunner.aggregation.rules import rules_named
from cvrunner.evaluation.permutations import permutation_test
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary

GROUPS, FEATURES, PERMUTATIONS = 30, 8, 19


def simulated_p(seed: int, effect: float = 0, by_group: bool = True) -> float:
    """Returns the p-value of a probe in 3 stratified folds. Without `by_group`, patients are shuffled one by one."""
    random, target = np.random.default_rng(seed), Binary()
    groups = np.repeat(np.arange(GROUPS), 1 + (np.arange(GROUPS) % 5 > 0))
    labels, everyone = random.permutation(np.arange(GROUPS) % 5 < 2).astype(int)[groups], np.arange(len(groups))
    features = random.normal(size=(GROUPS, FEATURES))[groups] + random.normal(0, 0.2, (len(groups), FEATURES))
    features[:, 0] += effect * labels
    units = pd.DataFrame({"patient": everyone, "group": groups, "label": labels})
    index, rules = PatientIndex(everyone, 0 * everyone, len(groups), 1), rules_named(["mean"])
    folds = [
        FoldLogits("cv", target, index, labels, groups, roles, [], rules, False, seed, ["probe"], affine=True)
        for roles in fold_roles(CrossValidation(3, 1, 2, seed).split(units, target)).values()
    ]
    shuffle = GroupShuffle(groups if by_group else everyone, 0 * everyone, seed)
    probe, numbers = ProbeRecipe(everyone, everyone, 0.01), range(PERMUTATIONS + 1)
    scores = permuted_scores(
        PermutationJob(("probe", "mean"), "auroc_per_fold", [folds], probe, shuffle, numbers), features
    )
    return permutation_test(scores[0], scores[1:])["p"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    studies = parser.parse_args().studies
    for name, count, settings in (
        ("no signal", studies, {}),
        ("no signal, patients shuffled one by one", studies // 2, {"by_group": False}),
        ("a shift of 2 standard deviations", studies // 8, {"effect": 2}),
    ):
        p = np.array([simulated_p(seed, **settings) for seed in range(count)])
        shares = ", ".join(f"p ≤ {level} in {np.mean(p <= level):.1%}" for level in (0.05, 0.1, 0.25, 0.5))
        print(f"{name}, {count} studies: {shares}", flush=True)


if __name__ == "__main__":
    main()
