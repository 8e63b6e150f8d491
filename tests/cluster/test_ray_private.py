from tests.cluster.ray_private import as_if_imported_for_a_network


def test_a_ray_that_the_caller_imported_first_is_still_kept_to_loopback(monkeypatch):
    from ray.util import get_node_ip_address

    from cvrunner.cluster.ray_private import keep_to_loopback

    as_if_imported_for_a_network(monkeypatch, "outside")
    assert get_node_ip_address() == "outside"
    keep_to_loopback()
    assert get_node_ip_address() == "127.0.0.1"
