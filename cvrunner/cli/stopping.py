"""Makes a command that is told to stop say so and exit with status 130, whatever becomes of its process.

A scheduler signals every process of a job, Ray's among them. When a driver then finds its raylet or object store gone,
Ray's C++ code ends it with `_Exit(1)` from a thread of its own, and no Python handler runs. Other calls into that Ray
block for a minute. So the command runs in a child process, and its parent, which never loads Ray, reports how it ended.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from threading import Thread
from typing import NoReturn

STOPPED, STOPPED_STATUS = "Stopped. Repeat the command to carry on.", 130
CRASHED = (
    "Error: the command's process was ended abruptly ({cause}), as happens when Ray's own processes die or memory "
    "runs out. Repeat the command to carry on."
)
# SLURM kills a job 30 seconds after it has signalled it.
GRACE_SECONDS = 15

_supervisor: Connection | None = None


def supervise(grace: float = GRACE_SECONDS) -> None:
    """Forks, and returns only in the child, where the first SIGINT or SIGTERM raises KeyboardInterrupt.

    The parent passes those signals on, and kills a child that still runs `grace` seconds later. Call this before any
    thread starts. It does nothing on Windows, which has no fork.
    """
    global _supervisor
    if not hasattr(os, "fork"):
        return
    # A shell starts a background job with SIGINT ignored, so that Ctrl-C in its terminal leaves the job alone.
    stops = [signal.SIGTERM] + [signal.SIGINT] * (signal.getsignal(signal.SIGINT) != signal.SIG_IGN)
    to_child, to_parent = Pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # until each process has its handlers
    if child := os.fork():
        to_parent.close()
        _report_end(*_wait(child, stops, grace), to_child)
    to_child.close()
    _supervisor = to_parent
    Thread(target=_die_with_parent, args=[to_parent], daemon=True).start()
    _interrupt_once(stops)


def say_stopped() -> None:
    """Prints that the command was stopped, unless a supervisor will."""
    if _supervisor is None:
        print(STOPPED, file=sys.stderr)


@contextmanager
def if_killed(record_stop: Callable[[], None] | None = None) -> Iterator[None]:
    """Marks a block in which the process may be killed, so that the supervisor reports it if that happens.

    If the command had been told to stop, the supervisor first calls `record_stop`, which must be picklable.
    """
    if _supervisor is not None:
        _supervisor.send_bytes(pickle.dumps(record_stop))
    try:
        yield
    finally:
        if _supervisor is not None:
            _supervisor.send_bytes(b"")


def _interrupt_once(stops: list[signal.Signals]) -> None:
    """Ignores all but the first signal, because one sent to the whole job arrives both directly and by the parent."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    for stop in stops:
        signal.signal(stop, interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)


def _die_with_parent(parent: Connection) -> None:
    """Waits until the parent is gone, so that SIGKILL to the command's process id still ends its work."""
    parent.poll(None)  # the parent sends nothing, so only its end wakes this
    os.kill(os.getpid(), signal.SIGKILL)


def _wait(child: int, stops: list[signal.Signals], grace: float) -> tuple[int, bool]:
    """Returns the child's exit code, which is negative if a signal ended it, and whether it was told to stop."""
    signalled = False

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    def forward(number: int, _: object) -> None:
        nonlocal signalled
        if not signalled:
            signalled = True
            signal.setitimer(signal.ITIMER_REAL, grace)
            send(number)

    signal.signal(signal.SIGALRM, lambda *_: send(signal.SIGKILL))
    for stop in stops:
        signal.signal(stop, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    _, status = os.waitpid(child, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [*stops, signal.SIGALRM])
    return os.waitstatus_to_exitcode(status), signalled


def _report_end(code: int, signalled: bool, child: Connection) -> NoReturn:
    """Says how the child ended, if it was stopped or could not say so itself, and exits with the command's status."""
    stopped = code == STOPPED_STATUS or (signalled and code != 0)
    open_block = b""
    with suppress(EOFError):
        while child.poll():
            open_block = child.recv_bytes()
    try:
        if stopped and open_block and (record_stop := pickle.loads(open_block)):
            record_stop()
    finally:  # a full disk must change neither the message nor the status
        with suppress(OSError):
            if stopped:
                print(STOPPED, file=sys.stderr, flush=True)
            elif open_block or code < 0:
                cause = f"by signal {-code}" if code < 0 else f"with status {code}"
                print(CRASHED.format(cause=cause), file=sys.stderr, flush=True)
        os._exit(STOPPED_STATUS if stopped else 128 - code if code < 0 else code)
