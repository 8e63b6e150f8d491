"""This file holds the only use of Ray's private names, and pyproject.toml bounds Ray's version for its sake."""

from ray._private import ray_constants


def keep_to_loopback() -> None:
    """Makes Ray listen on loopback only, even if the calling program imported it before the environment was set."""
    ray_constants.ENABLE_RAY_CLUSTER = False
