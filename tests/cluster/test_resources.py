import pytest

from cvrunner.cluster.resources import OomBackoff, Request, fit_request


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


def test_each_lack_of_memory_lets_one_task_fewer_share_until_one_is_alone():
    node, backoff, slots = {"CPU": 4, "GPU": 1, "memory": 10e9}, OomBackoff(), []
    while backoff.back_off_node(request := backoff.request(Request()), node, 3):
        assert backoff.back_off_node(request, node, 1)  # a second kill under the same request changes nothing more
        slots.append(backoff.request(Request()).slots([node]))
    while backoff.back_off_gpu(backoff.request(Request(1, 0.25))):
        slots.append(backoff.request(Request(1, 0.25)).slots([node]))
    assert slots == [2, 1, 3, 2, 1]


@pytest.mark.parametrize(
    ("nodes", "tasks", "on_each_gpu"),
    [
        ([{"CPU": 16, "GPU": 4}], 5, [2, 1, 1, 1]),
        ([{"CPU": 16, "GPU": 4}], 2, [1, 1]),
        ([{"CPU": 16, "GPU": 4}], 100, [4, 4, 4, 4]),
        ([{"CPU": 8, "GPU": 4}], 100, [2, 2, 2, 2]),
        ([{"CPU": 8}, {"CPU": 1, "GPU": 2}, {"CPU": 8, "GPU": 2}], 6, [1, 3, 2]),
    ],
)
def test_quarter_gpu_tasks_get_shares_that_spread_them(nodes, tasks, on_each_gpu):
    expected = [1 / count for count in on_each_gpu for _ in range(count)]
    assert Request(1, 0.25).spread(nodes, tasks) == pytest.approx(expected, abs=1e-4)


def test_the_ranks_of_a_fit_may_lie_on_several_nodes():
    assert [Request(1, 1, ranks=ranks).slots([{"CPU": 8, "GPU": 3}] * 2) for ranks in (2, 4, 6, 7)] == [3, 1, 1, 0]
