"""One split into training, validation and test patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.outcome import Outcome
from cvrunner.splits.members import block_column, members_table, require_blocks

SHUFFLES = 200


@dataclass(frozen=True)
class FixedSplit:
    """Shuffled whole groups, or sites, fill each class's train, validation and test counts as nearly as they can."""

    train_fraction: float
    validation_fraction: float
    seed: int

    def check(self, patients: pd.DataFrame, outcome: Outcome) -> None:
        require_blocks(patients, outcome, 3, "Train, validation and test sets need", "This cohort is too small.")

    def split(self, patients: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
        self.check(patients, outcome)
        fractions = self.train_fraction, self.validation_fraction
        block, _ = pd.factorize(patients[block_column(patients)], sort=True)
        sizes = pd.crosstab(block, patients["label"].to_numpy()).to_numpy()
        targets = np.array([_role_counts(count, *fractions) for count in sizes.sum(axis=0)]).T
        random = np.random.default_rng(self.seed)
        best, best_miss = np.zeros(len(sizes), int), (np.inf, np.inf)
        for _ in range(SHUFFLES):
            roles, room = np.zeros(len(sizes), int), targets.copy()
            for index in random.permutation(len(sizes)):
                overflow = np.maximum(sizes[index] - np.maximum(room, 0), 0).sum(axis=1)
                roles[index] = overflow.argmin()
                room[roles[index]] -= sizes[index]
            miss = ((room == targets).sum(), np.abs(room).sum())
            if miss < best_miss:
                best, best_miss = roles, miss
            if miss == (0, 0):
                break
        return members_table(patients, outcome, [((0, 0, 0), best[block])])


def _role_counts(count: int, train_fraction: float, validation_fraction: float) -> tuple[int, int, int]:
    # Halves round up; the epsilon keeps 0.7 × 45 from falling just under 31.5.
    train, validation = (int(count * fraction + 0.5 + 1e-9) for fraction in (train_fraction, validation_fraction))
    validation = min(max(validation, 1), count - 2)
    train = min(max(train, 1), count - validation - 1)
    return train, validation, count - train - validation
