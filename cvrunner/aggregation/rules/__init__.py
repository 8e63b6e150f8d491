"""Every aggregation rule. To add one, add it to RULES, whose order is that of the tables."""

from collections.abc import Iterable, Sequence

from cvrunner.aggregation.rules import learned, pooling
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.rules.users_rules import Rule, as_aggregator, installed_names, installed_rule
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.interface import Target

RULES: list[Aggregator] = [
    pooling.MEAN,
    pooling.VOTE,
    pooling.CONFIDENCE,
    pooling.ENTROPY,
    pooling.MAGNIFICATION_EQUAL,
    pooling.MAGNIFICATION_RELIABILITY,
    pooling.HIERARCHICAL,
    learned.ATTENTION,
    pooling.MEAN_UNCALIBRATED,
    pooling.MEAN_LOGIT,
    learned.PLATT,
    pooling.PAIR_MEAN,
    learned.STACK,
    learned.ATTENTION_ANCHORED,
    pooling.MAX,
    pooling.TOP_K,
    pooling.NOISY_OR,
]


def default_methods(kind: type[Target]) -> list[str]:
    """Returns the names of the rules that run for this type of target when `methods` is not set."""
    return [rule.name for rule in RULES if issubclass(kind, rule.suits) and issubclass(kind, rule.default_for)]


def rules_named(names: Iterable[str], own: Sequence[Rule] = (), k: int = pooling.DEFAULT_K) -> list[Aggregator]:
    """Looks among the built-in rules, the caller's `own` and those installed, which are imported only if named."""
    known = {rule.name: rule for rule in RULES} | {"top_k": pooling.top_k(k)}
    for rule in own:
        if rule.name in known:
            raise InputError(f"There is a method '{rule.name}' already. Give your rule another name.")
        known[rule.name] = as_aggregator(rule)
    for name in (name for name in names if name not in known):
        if name not in installed_names():
            raise InputError(f"There is no method '{name}'. {did_you_mean(name, [*known, *installed_names()])}")
        known[name] = as_aggregator(installed_rule(name))
    return [known[name] for name in names]
