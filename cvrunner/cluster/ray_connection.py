"""Starts a private Ray, or attaches to a cluster."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from cvrunner.cluster.resources import local_resources
from cvrunner.core.errors import InputError

DEAD_URL = "http://127.0.0.1:9"
# Ray puts sockets under the temporary folder, and a socket's path holds about 100 characters.
MAX_TEMP_PATH_LENGTH = 24
# Only checkpoints and results pass through the object store. Ray's default of 30 % would be taken from the fits.
OBJECT_STORE_FRACTION, MAX_OBJECT_STORE_BYTES = 0.1, 2e9
NO_USAGE_STATS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"{DEAD_URL}/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working directory
}
# Each step on a CPU maps its activations anew. In huge pages that costs a small part of what it does in ordinary ones.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
LOOPBACK_ONLY = {
    # Despite its name, this works on Linux too. Without it Ray asks a public DNS server and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # A head node asks cloud metadata addresses who it is, and no setting stops that. A dead proxy does.
    "http_proxy": DEAD_URL,
    "no_proxy": "127.0.0.1,localhost",
}


def cluster_address(setting: str | None) -> str | None:
    """Returns the address of the cluster to join, or None if a private Ray is to be started."""
    address = setting or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise InputError(
            f"The address {address} is not a head node's HOST:PORT. cvrunner runs on a node of the cluster: "
            "start it there with --address auto, or send it with `ray job submit`."
        )
    return None if address in (None, "", "local") else address


_private = False  # whether the Ray that this process is connected to is one that `ray_session` started


def caller_has_ray() -> bool:
    """Returns whether the calling program connected to a Ray of its own, which may be a cluster of any size."""
    ray = sys.modules.get("ray")
    return bool(ray and not _private and ray.is_initialized())


@contextmanager
def patch_environment(values: dict[str, str]) -> Iterator[None]:
    """Sets these environment variables within the block, and restores their earlier values afterwards."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _keep_sigterm_handler() -> Iterator[None]:
    """Restores the SIGTERM handler, since that of `ray.init` ends the process before it can record the stop."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Connects to the cluster at `address`, or to a new private Ray, for the length of the block.

    A Ray that the caller started is used as it is, and left running.
    """
    global _private
    with patch_environment(NO_USAGE_STATS | ({} if address else LOOPBACK_ONLY | HUGE_PAGES)), _keep_sigterm_handler():
        import ray  # reads the environment as it is imported

        owned = not ray.is_initialized()
        try:
            if owned and address:
                _attach(address)
            elif owned:
                _start()
                _private = True
        except BaseException:
            ray.shutdown()
            raise
    try:
        yield
    finally:
        if owned:
            _private = False
            ray.shutdown()


def short_temp_folder(system: str, usual: str) -> dict[str, str]:
    """Returns the environment that moves Ray's sockets to /tmp, if the usual temporary folder's path is too long.

    On Windows, Ray uses no socket files, and there is no /tmp.
    """
    too_long = system != "win32" and len(usual) > MAX_TEMP_PATH_LENGTH and "RAY_TMPDIR" not in os.environ
    return {"RAY_TMPDIR": "/tmp"} if too_long else {}


def _start() -> None:
    import ray

    from cvrunner.cluster.ray_private import keep_to_loopback

    keep_to_loopback()
    resources = local_resources()
    store_bytes = min(OBJECT_STORE_FRACTION * psutil.virtual_memory().available, MAX_OBJECT_STORE_BYTES)
    with patch_environment(short_temp_folder(sys.platform, tempfile.gettempdir())):
        ray.init(
            address="local",
            num_cpus=int(resources["CPU"]),
            num_gpus=int(resources["GPU"]),
            object_store_memory=int(store_bytes),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _attach(address: str) -> None:
    import ray

    try:
        if address != "auto":
            # Ray itself would try a dead address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        # By path: `ray job submit` copies this setting, and cannot copy a module.
        code = {"py_modules": [str(Path(__file__).parents[1])], "env_vars": HUGE_PAGES}
        ray.init(address, runtime_env=code, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address} (expected HOST:PORT or auto): {error}") from None
