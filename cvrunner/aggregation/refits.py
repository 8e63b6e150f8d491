"""What a refit task does on its node: one repeat again, without each block of groups, and without each fold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.replicates import held_out_again, series_of, validated_again
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.refits import FOLD_JACKKNIFE, GROUP_JACKKNIFE, REPLICATE, blocks_of, replicate_scores
from cvrunner.targets.batched_linear import refit_probe

NOT_HELD_OUT = -1
# So many are aggregated at once, which bounds the memory.
MOST_LOGITS = 2_000_000


@dataclass(frozen=True)
class RefitJob:
    repeat: int
    folds: Sequence[FoldLogits]  # with only the rules that are cheap to fit
    probe_c: Sequence[Mapping[str, float]]  # for each fold, of each arm that is a probe
    seed: int  # of the blocks, and so the same in every repeat
    metrics: Sequence[str]


def cheap_rules(rules: Sequence[Aggregator]) -> list[Aggregator]:
    """Those that can be fitted hundreds of times. An attention network cannot, and a user's rule is unknown."""
    return [rule for rule in rules if rule.can_be_refitted]


def replicates_table(job: RefitJob, features: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The columns REPLICATE, and the job's metrics."""
    folds = [replace(fold, operating_point=None) for fold in job.folds]
    job, rows = replace(job, folds=folds), []
    for test, series, scores in (
        (GROUP_JACKKNIFE, refitted := series_of(folds[0], features), _without_each_block(job, features, refitted)),
        (FOLD_JACKKNIFE, every := folds[0].arm_set.series(folds[0].rules), _without_each_fold(job, every)),
    ):
        for left_out, own in enumerate(scores if len(series) > 1 else ()):
            rows += [(test, job.repeat, left_out, *each, *values) for each, values in zip(series, own, strict=True)]
    return pd.DataFrame(rows, columns=[*REPLICATE, *job.metrics])


def are_nested(roles: Sequence[np.ndarray]) -> bool:
    """Whether each fold's inner folds are the other outer folds, so that they are the study without that fold."""
    outer = [{(own[0] == "test").tobytes()} for own in roles]
    return all(
        {(member == "validation").tobytes() for member in own} == set().union(*outer) - held_out
        for own, held_out in zip(roles, outer, strict=True)
    )


def _without_each_fold(job: RefitJob, series: Sequence[ModelId]) -> Iterator[np.ndarray]:
    for fold in job.folds if are_nested([fold.roles for fold in job.folds]) else ():
        inner = (fold.roles == "validation").argmax(axis=0)[fold.validated]
        p = validated_again(fold, series)
        yield replicate_scores(job.metrics, p, fold.labels[fold.validated], inner, fold.target)


def _without_each_block(
    job: RefitJob, features: Mapping[str, np.ndarray], series: Sequence[ModelId]
) -> Iterator[np.ndarray]:
    cohort = job.folds[0]
    blocks = blocks_of(cohort.groups, job.seed)
    kept = blocks != np.arange(blocks.max() + 1)[:, None]
    probes = RefittedProbes(cohort, features, kept)
    outer = np.select([fold.held_out for fold in job.folds], list(range(len(job.folds))), NOT_HELD_OUT)
    size = len(kept) * len(cohort.index.patient) * cohort.target.width * len(cohort.arm_set.arms)
    for some in np.array_split(np.arange(len(kept)), min(-(-size // MOST_LOGITS), len(kept))):
        p = np.empty((len(some), len(series), len(blocks), cohort.target.width))
        for fold, probe_c in zip(job.folds, job.probe_c, strict=True):
            trains = fold.roles == "train"
            logits = [{arm: probes.logits(arm, c, train)[some] for arm, c in probe_c.items()} for train in trains]
            p[:, :, fold.held_out] = held_out_again(fold, logits, kept[some], series)
        for own, scored in zip(p, kept[some] & (outer != NOT_HELD_OUT), strict=True):
            yield replicate_scores(job.metrics, own[:, scored], cohort.labels[scored], outer[scored], cohort.target)


class RefittedProbes:
    """Fits a member once, when it is first asked for, under each row of the (blocks, patients) mask `kept`."""

    def __init__(self, cohort: FoldLogits, features: Mapping[str, np.ndarray], kept: np.ndarray) -> None:
        self._cohort, self._features, self._kept = cohort, features, kept
        self._fitted: dict[tuple[str, float, bytes], np.ndarray] = {}

    def logits(self, arm: str, c: float, train: np.ndarray) -> np.ndarray:
        """(blocks, images outside the training set, width)"""
        if (key := (arm, c, train.tobytes())) not in self._fitted:
            cohort, features, seen = self._cohort, self._features[arm], train[self._cohort.index.patient]
            patient = cohort.index.patient[seen]
            weights, labels = self._weights(train)[:, patient], cohort.labels[patient]
            self._fitted[key] = refit_probe(features[seen], labels, weights, features[~seen], c, cohort.target)
        return self._fitted[key]

    def _weights(self, train: np.ndarray) -> np.ndarray:
        """(blocks, patients): the loss weight of each of a patient's images, as `Examples.of` gives it."""
        labels, images, trains = self._cohort.labels, self._cohort.index.sizes[:, 0], self._kept & train
        classmates = (trains @ np.eye(labels.max() + 1)[labels])[:, labels]
        shares = trains / np.maximum(classmates, 1)
        return shares / images * ((trains @ images) / np.maximum(shares.sum(axis=1), 1))[:, None]
