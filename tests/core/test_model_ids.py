import pytest

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.rules import RULES
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import find_model


def test_a_method_is_found_by_its_name_or_refused_with_the_choices():
    series = ArmSet(["hf-hub:x/a", "b"]).models(RULES)
    assert find_model("Mean", series, "b") == ("b", "mean")
    assert find_model("hf-hub:x/a/vote", series, "b") == ("hf-hub:x/a", "vote")
    assert find_model("attention", series, "b") == ("pair", "attention")
    with pytest.raises(InputError, match="could mean any of: hf-hub:x/a/mean, b/mean"):
        find_model("mean", series)
