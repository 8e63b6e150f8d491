"""Scores new images with a run's stored members, temperatures and rules. It runs in this process."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from cvrunner.aggregation.aggregators import Aggregators
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold_logits import Logits
from cvrunner.aggregation.rules import rules_named
from cvrunner.aggregation.rules.interface import Rule
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import some
from cvrunner.core.series import Series
from cvrunner.core.units import units_of
from cvrunner.models.device import has_card
from cvrunner.models.embedding import embed
from cvrunner.models.fit import Trained
from cvrunner.models.learners import learner_named
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.runs.stored import StoredRun
from cvrunner.sources.pixel_cache import PixelCache


def stored_rules(record: RunRecord) -> list[Rule]:
    """Today's code of the run's rules, which must be the code that they were fitted with."""
    rules = rules_named(record.rules)
    if changed := [rule.name for rule in rules if rule.traits.version != record.rules[rule.name].version]:
        raise InputError(
            f"These methods have changed since the run fitted them: {some(changed)}. Repeat the run's command; it "
            "trains no backbone again."
        )
    return rules


def folds_with_weights(record: RunRecord, folder: RunFolder) -> list[FoldRecord]:
    """The folds of every repeat whose members all kept their weights."""
    kept = cache(folder.has_weights)
    lacking = {fold.repeat for fold in record.folds for member in fold.fits if not all(map(kept, member.values()))}
    digests = [record.backbones[name].digest for name, arm in record.arms.items() if arm.frozen]
    usable = [fold for fold in record.folds if fold.repeat not in lacking]
    if not usable or not all(map(folder.has_backbone, digests)):
        raise InputError(
            f"{folder.path} lacks the weights to predict with. Repeat its command with `keep_weights: first_repeat`."
        )
    return usable


def fitted_members(
    record: RunRecord, folder: RunFolder, folds: list[FoldRecord], series: list[Series], pixels: PixelCache
) -> Iterator[tuple[Aggregators, Logits]]:
    """Each member's logits of every image, with what its fold fitted."""
    gpu, rows = has_card(), np.arange(len(pixels))
    precision = "fp32" if record.precision == "fp16" and not gpu else record.precision

    @cache
    def items(name: str) -> PixelCache | np.ndarray:
        backbone = record.backbones[name]
        if not record.arms[name].frozen:
            return pixels
        return embed(backbone, precision, rows, pixels, folder.backbone(backbone.digest), gpu)

    @cache
    def logits(name: str, key: str) -> np.ndarray:
        trained = Trained(record.backbones[name], precision, record.outcome, folder.weights(key))
        return learner_named(record.arms[name].learner).predict(trained, items(name), rows, gpu).astype(np.float64)

    for fold in folds:
        fitted = folder.aggregators(fold.name, series, record.outcome)
        for member in fold.fits:
            yield fitted, {name: logits(name, key) for name, key in member.items()}


def score_patients(
    run: StoredRun,
    members: Iterable[tuple[Aggregators, Logits]],
    rules: list[Rule],
    cohort: Cohort,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Patients and images. As in a fold, each member is calibrated and aggregated alone, and the members are averaged.

    The probabilities are of the new cohort's positive class, which may be the run's negative one.
    """
    images, outcome = cohort.images, cohort.outcome
    who = units_of(images)
    bags, scores, of_images, attention = Bags.of(images, run.magnifications), [], [], []
    for fitted, logits in members:
        scores.append(fitted.score(rules, bags, logits))
        evidence = fitted.evidence(fitted.primary, bags, logits)
        of_images.append(evidence.p)
        attention.append(fitted.attention(rules, evidence))

    def mean_over_members(probabilities: list[np.ndarray]) -> np.ndarray:
        p = np.mean(probabilities, axis=0)
        return p if outcome == run.record.outcome else 1 - p

    tables = []
    for backbone, method in scores[0]:
        own = [each[backbone, method] for each in scores]
        p = mean_over_members(own)
        spread = np.std(own, axis=0, ddof=1) if len(own) > 1 else np.full_like(p, np.nan)
        columns = (
            outcome.columns("probability", p) | {"decision": outcome.decisions(p)} | outcome.columns("spread", spread)
        )
        tables.append(who.assign(backbone=backbone, method=method, **columns))
    weights = {name: np.mean([each[name] for each in attention], axis=0) for name in attention[0]}
    per_image = outcome.columns("probability", mean_over_members(of_images)) | weights
    return pd.concat(tables), images.filter(["image", "patient", "unit", "magnification"]).assign(**per_image)
