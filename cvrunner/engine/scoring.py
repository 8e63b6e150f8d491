"""Scores new images with a run's stored members, temperatures and rules. It runs in this process."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvrunner.aggregation.aggregators import Aggregators
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold_logits import Logits, column_logits
from cvrunner.aggregation.rules import rules_named
from cvrunner.aggregation.rules.interface import Rule
from cvrunner.aggregation.rules.users_rules import UsersRule, installed_names
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import as_categories, as_numbers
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
from cvrunner.sources.bags.bag_store import BagStore
from cvrunner.sources.pixel_cache import PixelCache

Rows = PixelCache | BagStore | np.ndarray


class Member(NamedTuple):
    fitted: Aggregators  # by its fold
    number: int  # in its fold
    logits: Logits  # of every new image


def stored_rules(record: RunRecord, methods: Collection[str], own: Sequence[UsersRule]) -> list[Rule]:
    """Today's code of these rules of the run, which must be the code that they were fitted with."""
    at_hand = {*(rule.name for rule in own), *installed_names()}
    if lacking := [name for name in methods if record.rules[name].is_users and name not in at_hand]:
        raise InputError(
            f"A run stores no code, and this one has a user's rule: {some(lacking)}. Pass it to `cvrunner.predict` as "
            "`rules=[...]`, install its package, or name other methods with --method."
        )
    rules = rules_named(methods, own)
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
    digests = [
        record.backbones[name].digest
        for name in record.backbones
        if record.arms[name].frozen and not record.arms[name].bags
    ]
    usable = [fold for fold in record.folds if fold.repeat not in lacking]
    if not usable or not all(map(folder.has_backbone, digests)):
        raise InputError(
            f"{folder.path} lacks the weights to predict with. Repeat its command with `keep_weights: first_repeat`."
        )
    return usable


def fitted_members(
    record: RunRecord,
    folder: RunFolder,
    folds: list[FoldRecord],
    series: list[Series],
    rows: Callable[[str], Rows],
    trusted: bool,
) -> Iterator[Member]:
    """`rows` gives an arm's images or bags. Only a `trusted` backbone may run code from a model hub."""
    gpu = has_card()
    backbones = {name: each.trusted() if trusted else each for name, each in record.backbones.items()}

    def precision(name: str) -> str:
        return "fp32" if record.precision_of(name) == "fp16" and not gpu else record.precision_of(name)

    @cache
    def items(name: str) -> Rows:
        backbone, own = backbones[name], rows(name)
        if not (record.arms[name].frozen and isinstance(own, PixelCache)):
            return own
        return embed(backbone, precision(name), np.arange(len(own)), own, folder.backbone(backbone.digest), gpu)

    known: dict[str, np.ndarray] = {}

    def logits(name: str, key: str) -> np.ndarray:
        if key not in known:
            trained, own = Trained(backbones[name], precision(name), record.outcome, folder.weights(key)), items(name)
            known[key] = learner_named(record.arms[name].learner).predict(trained, own, np.arange(len(own)), gpu)
        return known[key].astype(np.float64)

    for fold in folds:
        fitted = folder.aggregators(fold.name, series, record.outcome)
        for number, member in enumerate(fold.fits):
            yield Member(fitted, number, {name: logits(name, key) for name, key in member.items()})


def score_patients(
    run: StoredRun, members: Iterable[Member], rules: list[Rule], cohort: Cohort
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Patients and images. As in a fold, each member is calibrated and aggregated alone, and the members are averaged.

    Of two classes, the probabilities are of the new cohort's positive class, which may be the run's negative one.
    """
    images, outcome, is_reversed = cohort.images, cohort.outcome, cohort.outcome != run.record.outcome
    bags, columns = Bags.of(images, run.magnifications), cache(partial(_columns, cohort))
    scores, thresholds, of_images, attention = [], [], [], []
    for fitted, number, logits in members:
        tables = {
            arm: columns(tuple(own[0].medians), tuple(own[0].categories)) for arm, own in fitted.column_models.items()
        }
        logits |= column_logits(fitted.column_models, number, tables, run.record.lineup, bags)
        scores.append(fitted.score(rules, bags, logits))
        thresholds.append(fitted.thresholds)
        evidence = fitted.evidence(fitted.primary, bags, logits)
        of_images.append(evidence.p)
        attention.append(fitted.attention(rules, evidence))

    def mean_over_members(probabilities: list) -> np.ndarray:
        p = np.mean(probabilities, axis=0)
        return 1 - p if is_reversed else p

    results = []
    for series in scores[0]:
        own = [each[series] for each in scores]
        p = mean_over_members(own)
        spread = np.std(own, axis=0, ddof=1) if len(own) > 1 else np.full_like(p, np.nan)
        values = (
            outcome.columns("probability", p) | {"decision": outcome.decisions(p)} | outcome.columns("spread", spread)
        )
        if thresholds[0]:
            threshold = mean_over_members([each[series] for each in thresholds])
            values |= {"decision": (p[:, 0] >= threshold).astype(int), "threshold": threshold}
        results.append(units_of(images).assign(backbone=series[0], method=series[1], **values))
    weights = {name: np.mean([each[name] for each in attention], axis=0) for name in attention[0]}
    per_image = outcome.columns("probability", mean_over_members(of_images)) | weights
    return pd.concat(results, ignore_index=True), images.filter(["image", "patient", "unit", "magnification"]).assign(
        **per_image
    )


def _columns(cohort: Cohort, numbers: tuple[str, ...], categories: tuple[str, ...]) -> pd.DataFrame:
    """Each as the run read it."""
    table = cohort.patient_columns
    assert table is not None
    return pd.DataFrame(
        {name: as_numbers(table[name]) for name in numbers} | {name: as_categories(table[name]) for name in categories}
    )
