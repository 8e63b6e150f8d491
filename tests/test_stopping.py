"""However a command's process ends, the command says what happened and exits with the documented status."""

import os
import signal

import pytest

from tests.cluster.clusters import end, still_running
from tests.studies import start_python, wait_until

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no supervisor without fork")

STOPPED = "Stopped. Repeat the command to carry on.\n"
COMMAND = """
import os, signal, sys, time
from functools import partial
from cvrunner.cli.stopping import if_killed, say_stopped, supervise

def wait():
    print("waiting", flush=True)
    for _ in range(2400):
        time.sleep(0.05)

supervise(grace={grace})
try:
    with if_killed(partial(print, "recorded", flush=True)):
        {body}
except KeyboardInterrupt:
    time.sleep(0.3)  # a second signal would end this clean-up
    print("cleaned up", flush=True)
    say_stopped()
    sys.exit(130)
"""


@pytest.fixture
def start():
    started = []

    def start(body, grace=30):
        started.append(process := start_python("-c", COMMAND.format(body=body, grace=grace)))
        if "wait()" in body:
            assert process.stdout.readline() == "waiting\n"
            started.extend(process.children())
        return process

    yield start
    end(started)


def ending(process):
    output, _ = process.communicate(timeout=60)
    return process.returncode, output


@pytest.mark.parametrize("send", [os.kill, os.killpg] if hasattr(os, "killpg") else [], ids=lambda send: send.__name__)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_signal_interrupts_the_command_once(start, send, stop):
    send((process := start("wait()")).pid, stop)
    assert ending(process) == (130, "cleaned up\n" + STOPPED)


def test_a_command_that_cannot_hear_the_signal_still_ends_as_stopped(start):
    # With this handler, nothing interrupts the main thread, as nothing does in a call into a Ray that has gone.
    (process := start("signal.signal(signal.SIGTERM, lambda *_: None); wait()", grace=0.1)).terminate()
    assert ending(process) == (130, "recorded\n" + STOPPED)


def test_a_command_that_exits_without_a_word_after_the_signal_still_ends_as_stopped(start):
    # Ray's C++ code ends a driver in this way when its object store has gone.
    (process := start("signal.signal(signal.SIGTERM, lambda *_: os._exit(1)); wait()")).terminate()
    assert ending(process) == (130, "recorded\n" + STOPPED)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [("os._exit(1)", 1, "with status 1"), ("os.kill(os.getpid(), signal.SIGKILL)", 137, "by signal 9")],
)
def test_an_abrupt_end_without_a_signal_is_an_error_that_says_how_to_carry_on(start, body, status, cause):
    code, output = ending(start(body))
    assert code == status
    assert output.startswith(f"Error: the command's process was ended abruptly ({cause})")
    assert output.endswith("Repeat the command to carry on.\n")


@pytest.mark.parametrize("status", [0, 1, 2])
def test_an_ordinary_exit_keeps_its_status_and_gains_no_message(start, status):
    assert ending(start(f"sys.exit({status})")) == (status, "")


def test_killing_the_command_kills_its_work(start):
    process = start("wait()")
    (child,) = process.children()
    process.kill()
    wait_until(lambda: not still_running([child]), 30)
