"""Every aggregation rule. To add one, add it to RULES, whose order is that of the tables."""

from collections.abc import Iterable

from cvrunner.aggregation.rules import attention, logistic, magnifications, means
from cvrunner.aggregation.rules.interface import Rule
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest

RULES: list[Rule] = [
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
]


def rules_named(names: Iterable[str]) -> list[Rule]:
    known = {rule.name: rule for rule in RULES}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no method '{unknown[0]}'. {nearest(unknown[0], known)}")
    return [known[name] for name in names]
