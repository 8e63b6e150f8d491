"""Every aggregation rule. To add one, add it to RULES, whose order is that of the tables."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from cvrunner.aggregation.rules import learned
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.aggregation.rules.pooling import (
    MIN_MAGNIFICATION_WEIGHT,
    across_magnifications,
    mean_of_top,
    noisy_or,
    smoothed_votes,
)
from cvrunner.aggregation.rules.recalibrated import RECALIBRATED
from cvrunner.aggregation.rules.users_rules import Rule, as_aggregator, installed_names, installed_rule
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target
from cvrunner.targets.ordinal import Ordinal
from cvrunner.targets.survival import Survival

CLASSES: tuple[type[Target], ...] = (Classification,)
GRADED: tuple[type[Target], ...] = (Binary, Ordinal)
ORDERED: tuple[type[Target], ...] = (*GRADED, Survival, Continuous)
DEFAULT_K = 3


def _top_k(k: int) -> Aggregator:
    """Returns the rule for this k, which a fold stores as if it had been fitted."""
    description = f"mean of up to {k} image probabilities, those of the highest risk or expected grade"
    return Aggregator(
        "top_k",
        Traits(description),
        lambda images, parameters: mean_of_top(images, parameters["k"][0]),
        fit=lambda _: {"k": np.array([k])},
        fits_replicates=True,
        suits=ORDERED,
        default_for=(Ordinal,),
    )


RULES: list[Aggregator] = [
    Aggregator(
        "mean", Traits("mean of the calibrated image probabilities"), lambda images, _: images.index.mean(images.p)
    ),
    Aggregator(
        "vote",
        Traits("share of the images' votes, with one more vote split equally among the classes"),
        smoothed_votes,
        suits=CLASSES,
        needs_several_images=True,
    ),
    Aggregator(
        "confidence",
        Traits("mean weighted by each image's highest class probability"),
        lambda images, _: images.index.mean(images.p, images.confidence),
        suits=CLASSES,
    ),
    Aggregator(
        "entropy",
        Traits("mean weighted by one minus each image's normalised entropy"),
        lambda images, _: images.index.mean(images.p, images.certainty),
        suits=CLASSES,
    ),
    Aggregator(
        "magnification_equal",
        Traits("mean over magnifications of each one's mean"),
        lambda images, _: across_magnifications(images, np.ones(images.index.magnifications)),
    ),
    Aggregator(
        "magnification_reliability",
        Traits(f"magnification means weighted by their Brier skill, floored at {MIN_MAGNIFICATION_WEIGHT}"),
        lambda images, _: across_magnifications(images, images.magnification_weights),
        default_for=CLASSES,
    ),
    Aggregator(
        "hierarchical",
        Traits(
            "mean weighted by one minus the normalised entropy within each magnification, and by Brier skill, "
            f"floored at {MIN_MAGNIFICATION_WEIGHT}, across them"
        ),
        lambda images, _: across_magnifications(images, images.magnification_weights, images.certainty),
        suits=CLASSES,
    ),
    learned.ATTENTION,
    Aggregator(
        "mean_uncalibrated",
        Traits("mean of the uncalibrated image probabilities"),
        lambda images, _: images.index.mean(images.target.probabilities(images.uncalibrated_logit)),
        suits=(*CLASSES, Continuous),  # a hazard ratio alone is no risk
        default_for=CLASSES,
    ),
    Aggregator(
        "mean_logit",
        Traits("probability of the mean calibrated logit"),
        lambda images, _: images.target.probabilities(images.index.mean(images.logit)),
        default_for=CLASSES,
    ),
    learned.PLATT,
    RECALIBRATED,
    Aggregator(
        "pair_mean",
        Traits("mean of the primary and secondary arms' mean probabilities", uses="pair"),
        lambda images, _: images.index.mean(images.p + images.secondary_p) / 2,
    ),
    learned.STACK,
    learned.ATTENTION_ANCHORED,
    Aggregator(
        "max",
        Traits("prediction for the image of the highest risk or expected grade"),
        lambda images, _: mean_of_top(images, 1),
        suits=ORDERED,
        default_for=(Ordinal,),
    ),
    _top_k(DEFAULT_K),
    Aggregator(
        "noisy_or",
        Traits("probability of the highest class that any image shows, were they independent"),
        noisy_or,
        suits=GRADED,
        default_for=(),
    ),
]


def default_methods(kind: type[Target]) -> list[str]:
    """Returns the names of the rules that run for this type of target when `methods` is not set."""
    return [rule.name for rule in RULES if issubclass(kind, rule.suits) and issubclass(kind, rule.default_for)]


def calibrated_method(among: Collection[str] | None = None) -> str | None:
    """Returns the rule, of all or of those named, that best calibrates the probability which is scored, if any does."""
    names = [rule.name for rule in RULES if rule.calibrates_patients and (among is None or rule.name in among)]
    return names[-1] if names else None


def rules_named(names: Iterable[str], own: Sequence[Rule] = (), k: int = DEFAULT_K) -> list[Aggregator]:
    """Looks among the built-in rules, the caller's `own` and those installed, which are imported only if named."""
    known = {rule.name: rule for rule in RULES} | {"top_k": _top_k(k)}
    for rule in own:
        if rule.name in known:
            raise InputError(f"There is a method '{rule.name}' already. Give your rule another name.")
        known[rule.name] = as_aggregator(rule)
    for name in (name for name in names if name not in known):
        if name not in installed_names():
            raise InputError(f"There is no method '{name}'. {did_you_mean(name, [*known, *installed_names()])}")
        known[name] = as_aggregator(installed_rule(name))
    return [known[name] for name in names]
