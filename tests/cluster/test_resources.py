import pytest

from cvrunner.cluster.resources import Request, fit_request


@pytest.mark.parametrize(
    ("nodes", "fits", "asked", "expected", "slots"),
    [
        ([{"CPU": 2}], 60, (None, None), Request(1), 2),
        ([{"CPU": 2}], 1, (None, None), Request(2), 1),
        ([{"CPU": 64}, {"CPU": 16}], 60, (None, None), Request(4), 20),
        ([{}, {"CPU": 8, "GPU": 2}], 60, (None, None), Request(1, 1), 2),
        ([{"CPU": 8, "GPU": 2}], 60, (None, 0.4), Request(1, 0.4), 4),
        ([{"CPU": 8, "GPU": 2}], 60, (3, 0), Request(3), 2),
    ],
)
def test_what_a_fit_asks_for(nodes, fits, asked, expected, slots):
    assert fit_request(nodes, fits, *asked) == expected
    assert expected.slots(nodes) == slots
