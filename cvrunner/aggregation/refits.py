"""The jackknives of one repeat: its folds are fitted again without each block of groups, and without each fold."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.refits import FOLD_JACKKNIFE, GROUP_JACKKNIFE, REPLICATE, blocks_of, replicate_scores
from cvrunner.targets.linear import balanced_weights, fit_standardised

NOT_HELD_OUT = -1
# So many logits of each member are aggregated at once, which bounds the memory.
MAX_LOGITS = 2_000_000


@dataclass(frozen=True)
class RefitJob:
    repeat: int
    folds: Sequence[FoldLogits]  # with only the rules that can be refitted
    probe_c: Sequence[Mapping[str, float]]  # for each fold, of each arm that is a probe
    seed: int  # of the blocks, and so the same in every repeat
    metrics: Sequence[str]


def refittable_rules(rules: Sequence[Aggregator]) -> list[Aggregator]:
    """Returns the rules that can be fitted hundreds of times. A network cannot, and a user's rule is unknown."""
    return [rule for rule in rules if rule.can_be_refitted]


def replicates_table(job: RefitJob, features: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Returns the job's metrics for each replicate and model, from the features of each arm that is a probe."""
    folds = [replace(fold, operating_point=None) for fold in job.folds]
    job, rows = replace(job, folds=folds), []
    refitted, every = refitted_models(folds[0], features), folds[0].arm_set.models(folds[0].rules)
    for test, models, replicates in (
        (GROUP_JACKKNIFE, refitted, _without_each_block(job, features, refitted)),
        (FOLD_JACKKNIFE, every, _without_each_fold(job)),
    ):
        for left_out, scores in enumerate(replicates if len(models) > 1 else ()):
            rows += [(test, job.repeat, left_out, *model, *row) for model, row in zip(models, scores, strict=True)]
    return pd.DataFrame(rows, columns=[*REPLICATE, *job.metrics])


def refitted_models(fold: FoldLogits, probes: Collection[str]) -> list[ModelId]:
    """Returns the models that rest only on these probes and on columns, since no other arm is trained again."""
    arm_set, uses = fold.arm_set, {rule.name: rule.traits.uses for rule in fold.rules}
    refitted = {*probes, *arm_set.without_images}
    return [
        (arm, method)
        for arm, method in arm_set.models(fold.rules)
        if refitted.issuperset([arm] if arm in arm_set.arms and uses[method] == "each" else arm_set.candidates)
    ]


def are_nested(roles: Sequence[np.ndarray]) -> bool:
    """Returns whether each fold's inner folds are the other outer folds, and so the study without that fold."""
    outer = [{(members[0] == "test").tobytes()} for members in roles]
    return all(
        {(member == "validation").tobytes() for member in members} == set().union(*outer) - held_out
        for members, held_out in zip(roles, outer, strict=True)
    )


def _without_each_fold(job: RefitJob) -> Iterator[np.ndarray]:
    """Yields the (models, metrics) scores of each fold's out-of-fold predictions."""
    for fold in job.folds if are_nested([fold.roles for fold in job.folds]) else ():
        rows = fold.validated
        p = np.concatenate(list(FoldPredictor.fit(fold).predict(fold.rules, *fold.out_of_fold(rows)).values()))
        yield replicate_scores(job.metrics, p, fold.labels[rows], fold.inner_folds[rows], fold.target)


def _without_each_block(
    job: RefitJob, features: Mapping[str, np.ndarray], models: Sequence[ModelId]
) -> Iterator[np.ndarray]:
    """Yields the (models, metrics) scores of the whole repeat without each block."""
    cohort = job.folds[0]
    blocks = blocks_of(cohort.groups, job.seed)
    kept = blocks != np.arange(blocks.max() + 1)[:, None]
    probes = RefittedProbes(cohort, features, kept)
    outer = np.select([fold.held_out for fold in job.folds], list(range(len(job.folds))), NOT_HELD_OUT)
    size = len(kept) * len(cohort.index.patient) * cohort.target.width * len(cohort.arm_set.arms)
    for batch in np.array_split(np.arange(len(kept)), min(-(-size // MAX_LOGITS), len(kept))):
        p = np.empty((len(batch), len(models), len(blocks), cohort.target.width))
        for fold, probe_c in zip(job.folds, job.probe_c, strict=True):
            logits = [
                stored | {arm: probes.logits(arm, c, train, batch) for arm, c in probe_c.items()}
                for stored, train in zip(fold.logits, fold.roles == "train", strict=True)
            ]
            replicates = replace(fold, logits=logits, weights=kept[batch])
            predicted = FoldPredictor.fit(replicates, models).predict_held_out(replicates)
            p[:, :, fold.held_out] = np.stack(list(predicted.values()), axis=1)
        for replicate, rows in zip(p, kept[batch] & (outer != NOT_HELD_OUT), strict=True):
            yield replicate_scores(job.metrics, replicate[:, rows], cohort.labels[rows], outer[rows], cohort.target)


class RefittedProbes:
    """Each member's probe is fitted once, when first needed, under each row of the (blocks, patients) mask `kept`."""

    def __init__(self, cohort: FoldLogits, features: Mapping[str, np.ndarray], kept: np.ndarray) -> None:
        self._cohort, self._features, self._kept = cohort, features, kept
        self._outside_training: dict[tuple[str, float, bytes], np.ndarray] = {}

    def logits(self, arm: str, c: float, train: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Returns (blocks, images, width) logits, which are NaN for the images of the training patients."""
        target, seen = self._cohort.target, train[self._cohort.index.patient]
        if (key := (arm, c, train.tobytes())) not in self._outside_training:
            features, patients = self._features[arm], self._cohort.index.patient[seen]
            labels = self._cohort.labels[patients]
            weights = balanced_weights(patients, target.strata(labels), self._kept[:, patients])
            probe = fit_standardised(target, features[seen], labels, weights, c)
            self._outside_training[key] = probe.logits(features[~seen]).astype(np.float32)
        logits = np.full((len(blocks), len(seen), target.width), np.nan, np.float32)
        logits[:, ~seen] = self._outside_training[key][blocks]
        return logits
