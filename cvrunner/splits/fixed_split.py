"""One split into training, validation and test patients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.splits.members import block_column, members_table, require_blocks
from cvrunner.targets.interface import Target

SHUFFLES = 200


@dataclass(frozen=True)
class FixedSplit:
    """Deals out whole groups, or sites, to meet each class's train, validation and test counts as nearly as it can."""

    train_fraction: float
    validation_fraction: float
    seed: int

    def check(self, units: pd.DataFrame, target: Target) -> list[str]:
        return require_blocks(units, target, 3, "Train, validation and test sets need", "")

    def split(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        self.check(units, target)
        return members_table(units, target, [((0, 0, 0), self._fill(units, target, self._role_counts))])

    def with_validation(self, units: pd.DataFrame, target: Target) -> np.ndarray:
        """Splits a training set into train and validation, in the proportion of their fractions."""
        require_blocks(units, target, 2, "To part the training set into train and validation needs", "")
        share = self.validation_fraction / (self.train_fraction + self.validation_fraction)

        def counts(count: int) -> tuple[int, int]:
            validation = min(max(round(count * share), 1), count - 1)
            return count - validation, validation

        return self._fill(units, target, counts)

    def _fill(self, units: pd.DataFrame, target: Target, counts: Callable[[int], tuple[int, ...]]) -> np.ndarray:
        """Returns each unit's role. `counts` gives the size of each role, for a class of so many units."""
        block, _ = pd.factorize(units[block_column(units)], sort=True)
        sizes = pd.crosstab(block, target.strata(units["label"].to_numpy())).to_numpy()
        quotas = np.array([counts(count) for count in sizes.sum(axis=0)]).T
        random = np.random.default_rng(self.seed)
        best, best_error = np.zeros(len(sizes), int), (np.inf, np.inf)
        for _ in range(SHUFFLES):
            roles, remaining = np.zeros(len(sizes), int), quotas.copy()
            for index in random.permutation(len(sizes)):
                overflow = np.maximum(sizes[index] - np.maximum(remaining, 0), 0).sum(axis=1)
                roles[index] = overflow.argmin()
                remaining[roles[index]] -= sizes[index]
            error = (((remaining == quotas) & (quotas > 0)).sum(), np.abs(remaining).sum())
            if error < best_error:
                best, best_error = roles, error
            if error == (0, 0):
                break
        return best[block]

    def _role_counts(self, count: int) -> tuple[int, int, int]:
        if count < 3:  # it is better learnt and tested than validated
            return 1, 0, count - 1
        # Halves round up; the epsilon keeps 0.7 × 45 from falling just under 31.5.
        train, validation = (int(count * each + 0.5 + 1e-9) for each in (self.train_fraction, self.validation_fraction))
        validation = min(max(validation, 1), count - 2)
        train = min(max(train, 1), count - validation - 1)
        return train, validation, count - train - validation
