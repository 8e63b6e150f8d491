from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import fit_aggregators, score_held_out
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import cheap_rules
from cvrunner.aggregation.replicates import held_out_again
from cvrunner.aggregation.rules import RULES
from cvrunner.targets.binary import Binary
from cvrunner.targets.ordinal import Ordinal

PATIENTS, REPLICATES = 36, 3
GRADES = Ordinal(("0", "1", "2"))


@pytest.mark.parametrize(
    ("target", "signal", "options"),
    [
        (Binary(), 1, {}),
        (Binary(), 1, {"select": True, "affine": True}),
        (Binary(), 30, {}),
        (Binary(), -1, {}),
        (GRADES, 1, {"select": True}),
        (GRADES, 1, {"columns": ["b", "age"]}),
    ],
)
def test_replicates_at_once_are_the_folds_fitted_one_by_one(target, signal, options):
    """The signals of 30 and -1 take the temperature to its bounds."""
    random, everyone = np.random.default_rng(0), np.arange(PATIENTS)
    patient = random.permutation(np.r_[everyone, random.integers(PATIENTS, size=90)])
    index, labels = (
        PatientIndex(patient, random.integers(3, size=len(patient)), PATIENTS, 3),
        everyone % len(target.classes),
    )
    part = everyone // 8  # the last always trains
    roles = np.array([np.select([part == 0, part == k], ["test", "validation"], "train") for k in (1, 2, 3)])
    shape = 3, REPLICATES, len(patient), target.width
    logits = {arm: random.normal(signal * (target.encode(labels)[patient] - 0.5), size=shape) for arm in "abc"}
    logits["c"][:] = logits["c"][:, :1]  # is not refitted
    columns = {name: pd.DataFrame({"age": random.normal(labels)}) for name in options.get("columns", [])}
    rules, kept = cheap_rules(RULES), random.random((REPLICATES, PATIENTS)) > 0.15

    def fold_of(replicate):
        members = [{arm: own[member, replicate] for arm, own in logits.items()} for member in range(3)]
        fold = FoldLogits("cv", target, index, labels, everyone, roles, members, rules, False, 0)
        return replace(fold, **options | {"columns": columns, "arms": list(logits | columns)})

    series = fold_of(0).arm_set.series(rules)
    refitted = [{arm: logits[arm][k][:, roles[k, patient] != "train"] for arm in "ab"} for k in range(3)]
    for replicate, ours in enumerate(held_out_again(fold_of(0), refitted, kept, series)):
        fold = replace(fold_of(replicate), roles=np.where(kept[replicate] | (part == 0), roles, "unused"))
        expected = score_held_out(fold, fit_aggregators(fold))
        for each, p in zip(series, ours, strict=True):
            np.testing.assert_allclose(p, expected[each], atol=1e-4, err_msg=str(each))


def test_every_rule_but_the_attention_networks_is_refitted():
    assert [rule.name for rule in RULES if not rule.can_be_refitted] == ["attention", "attention_anchored"]
