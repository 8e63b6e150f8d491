"""Names each piece of work by all that decides its result, and gives each fit its seed.

Every field of a spec is hashed, so that none can be forgotten. Work of that name in a run folder is reused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.core.fingerprint import fingerprint
from cvrunner.inputs.interface import Input
from cvrunner.inputs.workspace import seed_by_size


@dataclass(frozen=True)
class FitSpec:
    """These fields decide a fit. A search has a spec too, for the rows that its trials train and are scored on."""

    input: Any  # see Input.key
    learner: str
    version: int | str  # or the hash of a user's code
    recipe: dict[str, Any]  # the values that the learner or the input reads
    model_settings: dict[str, Any]  # those that are not at their defaults
    seed: int
    target: str  # see Target.trained_as
    logit_columns: list[str]
    train: list[str]  # each unit's fingerprint, of its patient, label and rows
    validation: list[str]
    search: Any  # a search's settings, the key of the search whose winner it trains with, or a joint fit's data


@dataclass(frozen=True)
class FoldSpec:
    """These fields decide a fold, and so a repeat's refits too, which are named by its folds."""

    version: int
    data: str  # the cohort's fingerprint
    magnifications: list[str]
    units: list[str]  # their ids, where a patient has several
    target: str  # see Target.scored_as
    classes: Sequence[str]
    roles: list[list[str]]
    fits: list[dict[str, str]]
    arms: Sequence[str]
    columns: dict[str, str]  # each arm's table, with its penalty
    rules: list[tuple[str, int]]  # with their versions
    top_k: int | None
    select: str
    calibration: str
    operating_point: tuple[str, float] | None
    seed: int


class Keys:
    """A run keeps the keys and seeds of the format that it began in. `runs/legacy` has those of the earlier ones."""

    shuffle_seed = staticmethod(seed_by_size)

    def fit(self, spec: FitSpec) -> str:
        return fingerprint(vars(spec))

    def fold(self, spec: FoldSpec) -> str:
        return fingerprint(vars(spec))

    def seed(self, key: str, config_seed: int, training_patients: list[str]) -> int:
        """Returns a seed that leaves the key out, so that arms which differ in one setting share their luck."""
        return int(fingerprint(config_seed, sorted(set(training_patients)))[:8], 16)

    def sort_key(self, own_input: Input, images: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        return own_input.sort_key(images, rows)
