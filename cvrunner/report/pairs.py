"""Chooses which models of a run are compared and how, and which of them only the CSV files hold."""

from collections.abc import Collection, Sequence

import numpy as np

from cvrunner.aggregation.rules import RULES, calibrated_method
from cvrunner.core.model_ids import PAIR, ModelId, Pair
from cvrunner.core.units import units_of
from cvrunner.evaluation.predictions import Predictions
from cvrunner.runs.record import RunRecord
from cvrunner.runs.stored import StoredRun

# Two formulas for one probability agree at least this well.
SAME_PROBABILITY = 1e-9


def standard_pairs(models: Sequence[ModelId], primary: str, must_beat_platt: Collection[str] = ()) -> list[Pair]:
    """Pairs each method with its arm's `mean`, those named with `platt`, and each arm's `mean` with the primary's."""
    pairs = [((arm, method), (primary if arm == PAIR else arm, "mean")) for arm, method in models if method != "mean"]
    if (primary, "platt") in models:
        pairs += [(model, (primary, "platt")) for model in models if model[1] in must_beat_platt]
    return pairs + [(model, (primary, "mean")) for model in models if model[1] == "mean" and model[0] != primary]


def pairs_of_run(record: RunRecord, models: Sequence[ModelId]) -> tuple[list[Pair], list[Pair]]:
    """Returns the standard pairs and those between arms, and then the pairs of `mean` that the latter replace."""
    pairs = standard_pairs(
        models, record.primary, [name for name, rule in record.rules.items() if rule.must_beat_platt]
    )
    reference = record.leading_model(record.primary, models)
    of_means = [pair for pair in pairs if pair[0][1] == "mean"]
    of_arms = [(record.leading_model(arm, models), reference) for (arm, _), _ in of_means]
    every = [pair for pair in dict.fromkeys(pairs + of_arms) if pair[::-1] not in record.primary_comparisons]
    return every, [pair for pair in of_means if pair not in of_arms]


def redundant_models(stored: StoredRun, data: Predictions) -> set[ModelId]:
    """Returns the models that repeat another of their arm, or whose rule has no meaning for this cohort.

    No label has a say in this. Each arm's leading model and the declared models are never among them.
    """
    record, models = stored.record, list(data.probabilities)
    one_each = len(stored.images) == len(units_of(stored.images))
    meaningless = [rule.name for rule in RULES if rule.needs_several_images and one_each]
    kept = {record.leading_model(arm, models) for arm, _ in models}.intersection(models)
    kept.update(*record.primary_comparisons)
    for model in models:
        others = (data.probabilities[other] for other in kept if other[0] == model[0])
        is_repeat = any(np.allclose(data.probabilities[model], p, SAME_PROBABILITY, SAME_PROBABILITY) for p in others)
        if not is_repeat and model[1] not in meaningless:
            kept.add(model)
    return set(models) - kept


def calibrated_models(record: RunRecord, models: Collection[ModelId]) -> set[ModelId]:
    """Returns the models that were fitted to the patients' labels last, as an arm of columns alone is too."""
    return {
        (arm, method) for arm, method in models if calibrated_method([method]) or arm in record.arm_set.without_images
    }
