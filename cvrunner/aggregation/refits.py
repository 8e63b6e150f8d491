"""The jackknife of one repeat: its folds are fitted again without each block of groups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.refits import GROUP_JACKKNIFE, REPLICATE, blocks_of, replicate_scores
from cvrunner.targets.linear import balanced_weights, fit_standardised

NOT_HELD_OUT = -1
# So many logits of each member are aggregated at once, which bounds the memory.
MAX_LOGITS = 2_000_000


@dataclass(frozen=True)
class RefitJob:
    repeat: int
    folds: Sequence[FoldLogits]  # with only the rules that can be refitted
    probe_c: Sequence[Sequence[Mapping[str, float]]]  # for each fold and member, of each arm that is a probe
    seed: int  # of the blocks, and so the same in every repeat
    metrics: Sequence[str]


def refittable_rules(rules: Sequence[Aggregator]) -> list[Aggregator]:
    """Returns the rules that can be fitted hundreds of times. A network cannot, and a user's rule is unknown."""
    return [rule for rule in rules if rule.can_be_refitted]


def replicates_table(job: RefitJob, features: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Returns the job's metrics for each replicate and model, from the features of each arm that is a probe."""
    cohort = job.folds[0]
    models, blocks = refitted_models(cohort.arm_set, cohort.rules, features), blocks_of(cohort.groups, job.seed)
    replicates = refitted_scores(job, features, models, blocks != np.arange(blocks.max() + 1)[:, None])
    rows = [
        (GROUP_JACKKNIFE, job.repeat, left_out, *model, *row)
        for left_out, scores in enumerate(replicates)
        for model, row in zip(models, scores, strict=True)
    ]
    return pd.DataFrame(rows, columns=[*REPLICATE, *job.metrics])


def refitted_models(arm_set: ArmSet, rules: Sequence[Aggregator], probes: Collection[str]) -> list[ModelId]:
    """Returns the models that rest only on these probes and on columns, since no other arm is trained again."""
    uses, refitted = {rule.name: rule.traits.uses for rule in rules}, {*probes, *arm_set.without_images}
    return [
        (arm, method)
        for arm, method in arm_set.models(rules)
        if refitted.issuperset([arm] if arm in arm_set.arms and uses[method] == "each" else arm_set.candidates)
    ]


def refitted_scores(
    job: RefitJob, features: Mapping[str, np.ndarray], models: Sequence[ModelId], kept: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields the (models, metrics) scores of the whole repeat, under each row of (replicates, patients) counts."""
    cohort = job.folds[0]
    probes = RefittedProbes(cohort, features, kept)
    outer = np.select([fold.held_out for fold in job.folds], list(range(len(job.folds))), NOT_HELD_OUT)
    decides = any(cohort.target.metric(name).scores_decisions for name in job.metrics)
    size = len(kept) * len(cohort.index.patient) * cohort.target.width * len(cohort.arm_set.arms)
    for batch in np.array_split(np.arange(len(kept)), min(-(-size // MAX_LOGITS), len(kept))):
        p = np.empty((len(batch), len(models), len(outer), cohort.target.width))
        decisions = np.empty(p.shape[:-1], int)
        for fold, members in zip(job.folds, job.probe_c, strict=True):
            logits = [
                stored | {arm: probes.logits(arm, c, train, batch) for arm, c in probe_c.items()}
                for stored, train, probe_c in zip(fold.logits, fold.roles == "train", members, strict=True)
            ]
            criterion = fold.operating_point if decides else None
            replicates = replace(fold, logits=logits, weights=kept[batch], operating_point=criterion)
            fitted = FoldPredictor.fit(replicates, models)
            for index, (model, predicted) in enumerate(fitted.predict_held_out(replicates).items()):
                p[:, index, fold.held_out] = predicted
                decisions[:, index, fold.held_out] = fitted.decide(model, predicted) if decides else 0
        for own_p, decided, counts in zip(p, decisions, kept[batch] * (outer != NOT_HELD_OUT), strict=True):
            rows = np.repeat(np.arange(len(outer)), counts)
            scored = own_p[:, rows], decided[:, rows], cohort.labels[rows], outer[rows]
            yield replicate_scores(job.metrics, *scored, cohort.target)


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
            weights = balanced_weights(patients, target.loss_strata(labels), self._kept[:, patients])
            probe = fit_standardised(target, features[seen], labels, weights, c)
            self._outside_training[key] = probe.logits(features[~seen]).astype(np.float32)
        logits = np.full((len(blocks), len(seen), target.width), np.nan, np.float32)
        logits[:, ~seen] = self._outside_training[key][blocks]
        return logits
