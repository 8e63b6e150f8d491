from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.report.pairs import standard_pairs
from cvrunner.targets.binary import Binary

RULES = rules_named(default_methods(Binary))
MODELS = ArmSet(["a", "b"]).models(RULES)


def test_two_backbones_give_26_rows():
    pairs = standard_pairs(MODELS, "a", [rule.name for rule in RULES if rule.traits.must_beat_platt])
    assert len(set(pairs)) == len(pairs) == 26
    assert {(("pair", "stack"), ("a", "platt")), (("b", "vote"), ("b", "mean")), (("b", "mean"), ("a", "mean"))} < set(
        pairs
    )
