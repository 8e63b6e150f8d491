"""Scores new images with a run's stored members, temperatures and rules. It runs in this process."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from cvrunner.aggregation.ensemble import Member
from cvrunner.aggregation.rules import rules_named
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.rules.users_rules import Rule, installed_names
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import truncated_list
from cvrunner.models.device import has_card
from cvrunner.models.embedding import embed
from cvrunner.models.fit import Trained
from cvrunner.models.learners import learner_named
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.sources.bags.bag_store import BagStore
from cvrunner.sources.pixel_cache import PixelCache

Rows = PixelCache | BagStore | np.ndarray


def stored_rules(record: RunRecord, methods: Collection[str], own: Sequence[Rule]) -> list[Aggregator]:
    """Today's code of these rules of the run, which must be the code that they were fitted with."""
    at_hand = {*(rule.name for rule in own), *installed_names()}
    if lacking := [name for name in methods if record.rules[name].is_users and name not in at_hand]:
        raise InputError(
            f"A run stores no code, and this one has a user's rule: {truncated_list(lacking)}. Pass it to "
            f"`cvrunner.predict` as "
            "`rules=[...]`, install its package, or name other methods with --method."
        )
    rules = rules_named(methods, own)
    if changed := [rule.name for rule in rules if rule.traits.version != record.rules[rule.name].version]:
        raise InputError(
            f"These methods have changed since the run fitted them: {truncated_list(changed)}. Repeat the run's "
            f"command; it "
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
    series: list[ModelId],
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
            trained, own = Trained(backbones[name], precision(name), record.target, folder.weights(key)), items(name)
            known[key] = learner_named(record.arms[name].learner).predict(trained, own, np.arange(len(own)), gpu)
        return known[key].astype(np.float64)

    for fold in folds:
        fitted = folder.aggregators(fold.name, series, record.target)
        for number, member in enumerate(fold.fits):
            yield Member(fitted, number, {name: logits(name, key) for name, key in member.items()})
