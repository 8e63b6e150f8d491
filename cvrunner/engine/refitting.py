"""What a refit task does on its node: one repeat again, without each block of groups, and without each fold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.replicates import held_out_again, series_of, validated_again
from cvrunner.cluster.node import Node
from cvrunner.core.series import Series
from cvrunner.engine.on_node import SharedFeatures
from cvrunner.evaluation.jackknife import FOLD_JACKKNIFE, GROUP_JACKKNIFE, REPLICATE, blocks_of, replicate_scores
from cvrunner.models.fit import Examples
from cvrunner.models.learners.probe_refits import refit_probe
from cvrunner.splits.members import UNUSED

NOT_HELD_OUT = -1


@dataclass(frozen=True)
class RefitJob:
    repeat: int
    folds: Sequence[FoldLogits]  # with only the rules that are cheap to fit
    probe_c: Sequence[Mapping[str, float]]  # for each fold, of each arm that is a probe
    seed: int  # of the blocks, and so the same in every repeat
    metrics: Sequence[str]


def refit(job: RefitJob, features: Mapping[str, SharedFeatures], node: Node) -> Iterator[pd.DataFrame]:
    yield replicates_table(job, {arm: shared.open(node) for arm, shared in features.items()})


def replicates_table(job: RefitJob, features: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The columns REPLICATE, and the job's metrics."""
    folds = [replace(fold, operating_point=None) for fold in job.folds]
    job, rows = replace(job, folds=folds), []
    for test, series, scores in (
        (GROUP_JACKKNIFE, refitted := series_of(folds[0], features), _without_each_block(job, features, refitted)),
        (FOLD_JACKKNIFE, every := folds[0].lineup.series(folds[0].rules), _without_each_fold(job, every)),
    ):
        for left_out, own in enumerate(scores if series else ()):
            rows += [(test, job.repeat, left_out, *each, *values) for each, values in zip(series, own, strict=True)]
    return pd.DataFrame(rows, columns=[*REPLICATE, *job.metrics])


def are_nested(roles: Sequence[np.ndarray]) -> bool:
    """Whether each fold's inner folds are the other outer folds, so that they are the study without that fold."""
    outer = [{(own[0] == "test").tobytes()} for own in roles]
    return all(
        {(member == "validation").tobytes() for member in own} == set().union(*outer) - held_out
        for own, held_out in zip(roles, outer, strict=True)
    )


def _without_each_fold(job: RefitJob, series: Sequence[Series]) -> Iterator[np.ndarray]:
    for fold in job.folds if are_nested([fold.roles for fold in job.folds]) else ():
        inner = (fold.roles == "validation").argmax(axis=0)[fold.validated]
        p = validated_again(fold, series)
        yield replicate_scores(job.metrics, p, fold.labels[fold.validated], inner, fold.outcome)


def _without_each_block(
    job: RefitJob, features: Mapping[str, np.ndarray], series: Sequence[Series]
) -> Iterator[np.ndarray]:
    cohort = job.folds[0]
    blocks = blocks_of(cohort.groups, job.seed)
    kept = blocks != np.arange(blocks.max() + 1)[:, None]
    probes = RefittedProbes(cohort, features, kept)
    outer = np.select([fold.held_out for fold in job.folds], list(range(len(job.folds))), NOT_HELD_OUT)
    for block, stays in enumerate(kept):
        p = np.empty((len(series), len(blocks), cohort.outcome.width))
        for fold, probe_c in zip(job.folds, job.probe_c, strict=True):
            logits = [
                stored | {arm: probes.logits(arm, c, train, block) for arm, c in probe_c.items()}
                for stored, train in zip(fold.logits, fold.roles == "train", strict=True)
            ]
            roles = np.where(stays | fold.held_out, fold.roles, UNUSED)
            p[:, fold.held_out] = held_out_again(replace(fold, roles=roles, logits=logits), series)
        scored = stays & (outer != NOT_HELD_OUT)
        yield replicate_scores(job.metrics, p[:, scored], cohort.labels[scored], outer[scored], cohort.outcome)


class RefittedProbes:
    """Fits a member once, when it is first asked for, under each row of the (blocks, patients) mask `kept`."""

    def __init__(self, cohort: FoldLogits, features: Mapping[str, np.ndarray], kept: np.ndarray) -> None:
        self._patient, self._outcome, self._features, self._kept = cohort.bags.patient, cohort.outcome, features, kept
        self._labels = cohort.labels[self._patient]
        self._fitted: dict[tuple[str, float, bytes], np.ndarray] = {}

    def logits(self, arm: str, c: float, train: np.ndarray, block: int) -> np.ndarray:
        """(images, width); NaN for the images of the training patients."""
        seen, key = train[self._patient], (arm, c, train.tobytes())
        if key not in self._fitted:
            features, weights = self._features[arm], self._weights(seen)
            self._fitted[key] = refit_probe(
                features[seen], self._labels[seen], weights, features[~seen], c, self._outcome
            )
        logits = np.full((len(seen), self._outcome.width), np.nan, np.float32)
        logits[~seen] = self._fitted[key][block]
        return logits

    def _weights(self, seen: np.ndarray) -> np.ndarray:
        weights = np.zeros((len(self._kept), len(seen)), np.float32)
        for own, stays in zip(weights, self._kept, strict=True):
            if len(rows := np.flatnonzero(seen & stays[self._patient])):
                own[rows] = Examples.of(rows, self._patient, self._labels).weights
        return weights[:, seen]
