"""The only use of Ray's private names. pyproject.toml bounds its version for this file's sake."""

from ray._private import ray_constants


def keep_to_loopback() -> None:
    """Ray reads this setting from the environment once, as it is imported, and the calling program may have done so."""
    ray_constants.ENABLE_RAY_CLUSTER = False
