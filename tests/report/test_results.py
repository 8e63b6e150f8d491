from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.evaluation.paired import share_their_fit
from cvrunner.report.results import standard_pairs
from cvrunner.targets.binary import Binary

RULES = rules_named(default_methods(Binary))
SERIES, TRAITS = ArmSet(["a", "b"]).models(RULES), {rule.name: rule.traits for rule in RULES}


def test_two_backbones_give_26_rows():
    pairs = standard_pairs(SERIES, "a", TRAITS)
    assert len(set(pairs)) == len(pairs) == 26
    assert {(("pair", "stack"), ("a", "platt")), (("b", "vote"), ("b", "mean")), (("b", "mean"), ("a", "mean"))} < set(
        pairs
    )


def test_which_comparisons_get_the_refit_allowance():
    pairs = standard_pairs(SERIES, "a", TRAITS)
    sharing_a_fit = [series for series in SERIES if TRAITS[series[1]].moves_with_its_fit]
    allowed = {pair[0] for pair in pairs if not share_their_fit(pair, sharing_a_fit)}
    assert allowed == {
        *((backbone, name) for backbone in "ab" for name in ("mean_uncalibrated", "mean_logit")),
        *(("pair", name) for name in ("attention", "attention_anchored", "pair_mean", "stack")),
        ("b", "mean"),
    }
