"""A permutation test of one cheap arm: all its folds are fitted again after the groups have traded labels.

The splits were stratified by the true labels, so shuffling labels across fixed folds would score the shuffles on worse
folds than the truth, and make p too small. Here a label keeps its place in the splits, and the inputs move instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import NOT_HELD_OUT
from cvrunner.core.model_ids import ModelId
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import balanced_weights, fit_standardised, standardised
from cvrunner.targets.penalty import choose_penalty, inverse

# Raise it when a change alters the scores.
PERMUTATIONS_VERSION = 1


@dataclass(frozen=True)
class GroupShuffle:
    """Whole groups trade places, each only with those of its own size and block."""

    groups: np.ndarray  # of each patient, numbered from 0
    blocks: np.ndarray  # of each patient; a group lies in one
    seed: int

    @property
    def _kinds(self) -> np.ndarray:
        """Groups of one kind can trade places."""
        _, first, sizes = np.unique(self.groups, return_index=True, return_counts=True)
        return np.unique(np.column_stack([self.blocks[first], sizes]), axis=0, return_inverse=True)[1].ravel()

    @property
    def groups_unmoved(self) -> int:
        return int(np.sum(np.bincount(self._kinds) == 1))

    def donors(self, number: int) -> np.ndarray:
        """Returns the patient whose inputs each patient gets in this permutation. Number 0 moves nobody."""
        kinds = self._kinds
        places = np.random.default_rng([self.seed, number]).permutation(len(kinds)) if number else np.arange(len(kinds))
        in_order, shuffled = (
            np.lexsort((each[self.groups], kinds[self.groups])) for each in (np.arange(len(kinds)), places)
        )
        donors = np.empty_like(in_order)
        donors[in_order] = shuffled
        return donors


@dataclass(frozen=True)
class ProbeRecipe:
    rows: np.ndarray  # those that can train, in the order in which they do
    patients: np.ndarray  # whose each unit is, which the choice of a penalty keeps whole
    c: float | None  # None where each fit chooses its penalty

    def logits(
        self, features: np.ndarray, target: Target, index: PatientIndex, labels: np.ndarray, train: np.ndarray
    ) -> np.ndarray:
        """Returns every row's logits, from a probe that is fitted on the patients in the mask as a member is."""
        rows = self.rows[train[index.patient[self.rows]]]
        units, values = index.patient[rows], features[rows]
        weights, c = balanced_weights(units, target.loss_strata(labels[units])), self.c
        if c is None:
            scaled = standardised(values, np.float32)[0]
            c = inverse(choose_penalty(target, scaled, labels[units], weights[0], self.patients[units]))
        return fit_standardised(target, values, labels[units], weights, c).logits(features)[0].astype(np.float32)


@dataclass(frozen=True)
class PermutationJob:
    model: ModelId
    metric: str
    repeats: Sequence[Sequence[FoldLogits]]  # each fold has only that model's arm and rule, and no logits
    probe: ProbeRecipe | None  # None for an arm of columns alone
    shuffle: GroupShuffle
    numbers: range  # of the permutations


def permuted_scores(job: PermutationJob, features: np.ndarray | None) -> np.ndarray:
    """Returns the metric under each of the job's permutations, as the mean over the repeats."""
    return np.array(
        [
            np.mean([_score(job, folds, features, donors) for folds in job.repeats])
            for donors in map(job.shuffle.donors, job.numbers)
        ]
    )


def _score(job: PermutationJob, folds: Sequence[FoldLogits], features: np.ndarray | None, donors: np.ndarray) -> float:
    cohort, (arm, _) = folds[0], job.model
    target, labels = cohort.target, cohort.labels
    index = replace(cohort.index, patient=np.argsort(donors)[cohort.index.patient])
    columns: dict[str, pd.DataFrame] = {name: table.take(donors) for name, table in cohort.columns.items()}
    of_members: dict[bytes, np.ndarray] = {}  # two folds share each

    def logits(train: np.ndarray) -> dict[str, np.ndarray]:
        if job.probe is None or features is None:
            return {}
        if (key := train.tobytes()) not in of_members:
            of_members[key] = job.probe.logits(features, target, index, labels, train)
        return {arm: of_members[key]}

    p, outer = np.empty((len(labels), target.width)), np.full(len(labels), NOT_HELD_OUT)
    for number, fold in enumerate(folds):
        own = replace(fold, index=index, columns=columns, logits=list(map(logits, fold.roles == "train")))
        p[fold.held_out] = FoldPredictor.fit(own, [job.model]).predict_held_out(own)[job.model][0]
        outer[fold.held_out] = number
    scored = outer != NOT_HELD_OUT
    return target.metric(job.metric).estimates(labels[scored], p[None, scored], outer[scored]).item()
