import pytest

from cvrunner.aggregation.lineup import Lineup
from cvrunner.aggregation.rules import RULES
from cvrunner.core.errors import InputError
from cvrunner.core.series import find_series


def test_a_method_is_found_by_its_name_or_refused_with_the_choices():
    series = Lineup(["hf-hub:x/a", "b"]).series(RULES)
    assert find_series("Mean", series, "b") == ("b", "mean")
    assert find_series("hf-hub:x/a/vote", series, "b") == ("hf-hub:x/a", "vote")
    assert find_series("attention", series, "b") == ("pair", "attention")
    with pytest.raises(InputError, match="could mean any of: hf-hub:x/a/mean, b/mean"):
        find_series("mean", series)
