"""A lock that admits one process at a time, on any file system."""

import _thread
import errno
import sys
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout, lock_descriptor

from cvrunner.core import buckets
from cvrunner.core.buckets import lease as bucket_lease
from cvrunner.core.errors import InputError
from cvrunner.core.urls import url_of

# Lustre without its flock option, and NFS without its lock service
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE = ".cvrunner-lease"
LEASE_SECONDS = 30.0


def hold(path: Path) -> AbstractContextManager:
    """Takes the lock, or raises filelock's Timeout if a live process holds it."""
    try:
        # Waits a moment, because `is_held` takes the lock while it looks.
        return FileLock(path, preserve_lock_file=True).acquire(timeout=1)
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in NO_FLOCK:
            raise
    # Its holder renews a lease. One that was suspended for too long has lost it, and stops as on Ctrl-C.
    lease = SoftFileLease(
        path.with_name(LEASE), lease_duration=LEASE_SECONDS, on_compromise=lambda _: _thread.interrupt_main()
    )
    return lease.acquire(timeout=1.2 * LEASE_SECONDS)


def hold_folder(folder: Path, lock: Path, advice: str, leased: Path | None = None) -> AbstractContextManager:
    """Takes the lock that admits one command to a folder, or refuses with `advice`.

    In a bucket it also takes a lease: that of the folder, or of the one above it that is `leased`.
    """
    try:
        with ExitStack() as held:
            held.enter_context(hold(lock))
            held.enter_context(buckets.leased(leased or folder))
            return held.pop_all()
    except (Timeout, bucket_lease.LeaseTaken):
        raise InputError(f"Another command is working in {folder}. {advice}") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None


def is_folder_held(folder: Path, lock: Path) -> bool:
    return bucket_lease.is_leased(url) if (url := url_of(folder)) else is_held(lock)


def is_leased(path: Path) -> bool:
    try:
        return time.time() - path.with_name(LEASE).stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


def is_held(path: Path) -> bool:
    """Returns whether a live process holds the lock. It needs no permission to write."""
    if (leased := is_leased(path)) or not path.exists():
        return leased
    with path.open("rb") as file:
        if sys.platform == "win32":
            return not lock_descriptor(file.fileno(), blocking=False)
        import fcntl

        try:
            # Shared, since a network file system grants an exclusive lock only to a writer.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in NO_FLOCK
        return False
