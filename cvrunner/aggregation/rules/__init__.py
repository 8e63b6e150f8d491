"""Every aggregation rule. To add one, add it to RULES, whose order is that of the tables."""

from collections.abc import Iterable, Sequence

from cvrunner.aggregation.rules import attention, extremes, logistic, magnifications, means
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.rules.users_rules import Rule, as_rule, installed_names, installed_rule
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest
from cvrunner.targets.interface import Target

RULES: list[Aggregator] = [
    means.MEAN,
    means.VOTE,
    means.CONFIDENCE,
    means.ENTROPY,
    magnifications.EQUAL,
    magnifications.RELIABILITY,
    magnifications.HIERARCHICAL,
    attention.STUDY,
    means.UNCALIBRATED,
    means.OF_LOGITS,
    logistic.PLATT,
    means.OF_PAIR,
    logistic.STACK,
    attention.ANCHORED,
    extremes.MAX,
    extremes.TOP_K,
    extremes.NOISY_OR,
]


def usual_methods(kind: type[Target]) -> list[str]:
    return [rule.name for rule in RULES if issubclass(kind, rule.suits) and issubclass(kind, rule.usual_for)]


def rules_named(names: Iterable[str], own: Sequence[Rule] = (), k: int = extremes.USUAL_K) -> list[Aggregator]:
    """From ours, the caller's `own`, and those installed. An installed one is imported only if it is named."""
    known = {rule.name: rule for rule in RULES} | {"top_k": extremes.top_k(k)}
    for rule in own:
        if rule.name in known:
            raise InputError(f"There is a method '{rule.name}' already. Give your rule another name.")
        known[rule.name] = as_rule(rule)
    for name in (name for name in names if name not in known):
        if name not in installed_names():
            raise InputError(f"There is no method '{name}'. {nearest(name, [*known, *installed_names()])}")
        known[name] = as_rule(installed_rule(name))
    return [known[name] for name in names]
