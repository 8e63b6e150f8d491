"""Ends a command that was told to stop, even if it waits in a call that Python cannot interrupt.

A scheduler signals every process of a job. With its servers gone, a call into Ray waits for a minute and then kills
the process, which by then has neither recorded nor said that it was stopped.
"""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

STOPPED, STOPPED_STATUS = "Stopped. Repeat the command to carry on.", 130
# SLURM kills a job 30 seconds after it has signalled it.
GRACE_SECONDS = 15


@contextmanager
def stopping_in_time(last_words: Callable[[], None], grace: float = GRACE_SECONDS) -> Iterator[None]:
    """SIGTERM is an interruption like Ctrl-C. If the block outlasts either, `last_words` runs and the process ends."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    left = Event()

    def watch() -> None:
        with signals:
            stops = (number[0] in (signal.SIGINT, signal.SIGTERM) for number in iter(lambda: signals.recv(1), b""))
            if not any(stops) or left.wait(grace):
                return
        try:
            last_words()
            print(STOPPED, file=sys.stderr, flush=True)
        finally:
            os._exit(STOPPED_STATUS)

    before = signal.set_wakeup_fd(wakeup.fileno())
    Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()
        signal.set_wakeup_fd(before)
        wakeup.close()
