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

NOWHERE = "http://127.0.0.1:9"
# Ray puts sockets under the temporary folder, and a socket's path holds about 100 characters.
LONGEST_TEMP_PATH = 24
# Only checkpoints and results pass through the object store. Ray's default of 30 % would be taken from the fits.
STORE_SHARE, MOST_STORE_BYTES = 0.1, 2e9
NO_USAGE_STATS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"{NOWHERE}/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working directory
}
# Each step on a CPU maps its activations anew. In huge pages that costs a small part of what it does in ordinary ones.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
LOOPBACK_ONLY = {
    # Despite its name, this works on Linux too. Without it Ray asks a public DNS server and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # A head node asks cloud metadata addresses who it is, and no setting stops that. A dead proxy does.
    "http_proxy": NOWHERE,
    "no_proxy": "127.0.0.1,localhost",
}


def cluster_address(setting: str | None) -> str | None:
    """None for a private Ray."""
    address = setting or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise InputError(
            f"The address {address} is not a head node's HOST:PORT. cvrunner runs on a node of the cluster: "
            "start it there with --address auto, or send it with `ray job submit`."
        )
    return None if address in (None, "", "local") else address


_private = False  # whether the Ray that this process is connected to is one that `connected` started


def caller_has_ray() -> bool:
    """Whether the calling program connected to a Ray of its own, which may be a cluster of any size."""
    ray = sys.modules.get("ray")
    return bool(ray and not _private and ray.is_initialized())


@contextmanager
def patch_environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """`ray.init` installs a handler that aborts the process, before it can record that it was stopped."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """A Ray that the caller started is used as it is, and left running."""
    global _private
    with patch_environment(NO_USAGE_STATS | ({} if address else LOOPBACK_ONLY | HUGE_PAGES)), _own_sigterm():
        import ray  # reads the environment as it is imported

        ours = not ray.is_initialized()
        try:
            if ours and address:
                _attach(address)
            elif ours:
                _start()
                _private = True
        except BaseException:
            ray.shutdown()
            raise
    try:
        yield
    finally:
        if ours:
            _private = False
            ray.shutdown()


def short_temp_folder(system: str, usual: str) -> dict[str, str]:
    """On Windows, Ray uses no socket files, and there is no /tmp."""
    too_long = system != "win32" and len(usual) > LONGEST_TEMP_PATH and "RAY_TMPDIR" not in os.environ
    return {"RAY_TMPDIR": "/tmp"} if too_long else {}


def _start() -> None:
    import ray

    from cvrunner.cluster.ray_private import keep_to_loopback

    keep_to_loopback()
    resources = local_resources()
    with patch_environment(short_temp_folder(sys.platform, tempfile.gettempdir())):
        ray.init(
            address="local",
            num_cpus=int(resources["CPU"]),
            num_gpus=int(resources["GPU"]),
            object_store_memory=int(min(STORE_SHARE * psutil.virtual_memory().available, MOST_STORE_BYTES)),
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
