"""A fold fitted again, for the jackknives."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from cvrunner.aggregation.aggregators import fit_aggregators
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.rules.interface import Rule
from cvrunner.core.series import Series


def cheap_rules(rules: Sequence[Rule]) -> list[Rule]:
    """Those that can be fitted hundreds of times. An attention network cannot, and a user's rule is unknown."""
    return [rule for rule in rules if not rule.attends and not rule.traits.is_users]


def series_of(fold: FoldLogits, arms: Collection[str]) -> list[Series]:
    """Those that rest on the images of no other arm."""
    lineup, uses = fold.lineup, {rule.name: rule.traits.uses for rule in fold.rules}
    known = {*arms, *lineup.without_images}
    return [
        (name, method)
        for name, method in lineup.series(fold.rules)
        if known.issuperset([name] if name in lineup.arms and uses[method] == "each" else lineup.candidates)
    ]


def held_out_again(fold: FoldLogits, series: Sequence[Series]) -> np.ndarray:
    """(series, held-out patients, width), as `score_held_out` gives them, but with all members in one pass."""
    parts = [fold.part(fold.held_out, logits) for logits in fold.member_logits]
    bags, members = parts[0][0], len(parts)
    patient = (bags.patient + bags.patients * np.arange(members)[:, None]).ravel()
    copies = replace(
        bags, patient=patient, magnification=np.tile(bags.magnification, members), patients=members * bags.patients
    )
    logits = {name: np.concatenate([own[name] for _, own in parts]) for name in parts[0][1]}
    scores = fit_aggregators(fold).score(fold.rules, copies, logits)
    return np.array([scores[each] for each in series]).reshape(len(series), members, bags.patients, -1).mean(axis=1)


def validated_again(fold: FoldLogits, series: Sequence[Series]) -> np.ndarray:
    """(series, validated patients, width), from their out-of-fold logits."""
    scores = fit_aggregators(fold).score(fold.rules, *fold.part(fold.validated, fold.out_of_fold()))
    return np.array([scores[each] for each in series])
