"""Loads a trained model's members, and has them score new rows in this process."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np

from cvrunner.aggregation.ensemble import MemberLogits
from cvrunner.aggregation.rules import rules_named
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.rules.users_rules import Rule, installed_names
from cvrunner.core.errors import InputError
from cvrunner.core.paths import location
from cvrunner.core.phrases import truncated_list
from cvrunner.core.urls import URL
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Dataset
from cvrunner.models.device import has_usable_gpu
from cvrunner.plan.arms import Arm
from cvrunner.runs.record import RunRecord
from cvrunner.runs.trained import FittedFold, TrainedModel, only


def stored_rules(record: RunRecord, methods: Collection[str], own: Sequence[Rule]) -> list[Aggregator]:
    """Returns today's code of these rules of the run, which must be the code that they were fitted with."""
    at_hand = {*(rule.name for rule in own), *installed_names()}
    if lacking := [name for name in methods if record.rules[name].is_users and name not in at_hand]:
        raise InputError(
            f"A run stores no code, and this one has a user's rule: {truncated_list(lacking)}. Pass it to "
            "`cvrunner.predict` as `rules=[...]`, install its package, or name other methods with --method."
        )
    rules = rules_named(methods, own, record.config.top_k)
    if changed := [rule.name for rule in rules if rule.traits.version != record.rules[rule.name].version]:
        raise InputError(
            f"These methods have changed since the run fitted them: {truncated_list(changed)}. Repeat the run's "
            "command; it trains no backbone again."
        )
    return rules


def feature_folders(model: TrainedModel, arms: Collection[str], features: object) -> dict[str, Path]:
    """Returns the folder of new bags of each of these arms that reads some.

    `features` names those, as DIR, ARM=DIR, a list or a mapping.
    """
    record = model.record
    every = {name: path for name in record.trained_arms if (path := record.settings_of(name).features)}
    if features and not every:
        raise InputError("--features: this run has no arm of feature files.")
    own, named = only(every, arms), {}
    for arm, text in _arms_and_folders(features, every):
        if arm is None and len(set(own.values())) > 1:
            raise InputError(
                f"The run has several folders of features. Give each as ARM=DIR, of: {truncated_list(own)}."
            )
        if (arm := arm or next(iter(own or every))) not in every:
            raise InputError(f"--features: the arms of feature files are {truncated_list(every)}, not '{arm}'.")
        if arm in named:
            raise InputError(f"--features names two folders for the arm {arm}.")
        named[arm] = location(text)
    # Arms that shared a folder still do.
    moved = {every[arm]: path for arm, path in named.items()}
    if model.is_exported and (lacking := [arm for arm, path in own.items() if path not in moved]):
        raise InputError(
            f"Name the folder of the new patients' features for {truncated_list(lacking)} with --features."
        )
    return {arm: named.get(arm) or moved.get(path) or record.locate(path) or path for arm, path in own.items()}


def _arms_and_folders(given: object, arms: Collection[str]) -> list[tuple[str | None, str | PathLike]]:
    if isinstance(given, Mapping):
        return list(given.items())
    pairs: list[tuple[str | None, str | PathLike]] = []
    for text in map(str, given if isinstance(given, list | tuple) else filter(None, [given])):
        arm = next((arm for arm in arms if text.startswith(f"{arm}=")), None)
        if not arm and "=" in text and not URL.match(text) and not Path(text).is_dir():
            arm = text.partition("=")[0]
        pairs.append((arm, text.removeprefix(f"{arm}=") if arm else text))
    return pairs


def fitted_members(
    model: TrainedModel, folds: Sequence[FittedFold], arms: Mapping[str, Arm], workspace: Workspace
) -> Iterator[MemberLogits]:
    """Yields each member of these folds, with its logits of the workspace's cohort."""
    gpu, record = bool(arms) and has_usable_gpu(), model.record

    def precision(name: str) -> str:
        return "fp32" if record.precision_of(name) == "fp16" and not gpu else record.precision_of(name)

    @cache
    def data(name: str) -> Dataset:
        return arms[name].input.read(workspace, precision(name), gpu)

    @cache
    def logits(name: str, key: str) -> np.ndarray:
        fitted = model.fitted(key, arms[name].model_settings, precision(name))
        return arms[name].learner.predict(fitted, data(name), np.arange(len(data(name))), gpu)

    for fold in folds:
        for number, member in enumerate(fold.fits):
            yield MemberLogits(
                fold.predictor, number, {name: logits(name, key).astype(np.float64) for name, key in member.items()}
            )
