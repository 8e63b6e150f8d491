"""The tests' only use of Ray's private names. pyproject.toml bounds its version."""


def as_the_launcher_reads(config):
    """With Ray's defaults filled in. Raises if its schema refuses the config."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepared := prepare_config(config))
    return prepared


def as_if_imported_for_a_network(monkeypatch, outside_address):
    """The state of a Ray that was imported with its defaults. It is given its address, and so looks for none."""
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray._private.services.node_ip_address_from_perspective", lambda _: outside_address)


def as_ray_up_sends(head_commands):
    from ray.autoscaler._private.util import with_envs

    return with_envs(head_commands, {"RAY_enable_autoscaler_v2": "1"})
