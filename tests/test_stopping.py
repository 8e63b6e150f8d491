import signal

from tests.studies import start_python

# With this handler, nothing interrupts the main thread, as nothing does in a call into a Ray that has gone.
DEAF = """
import signal, time
from cvrunner.cli.stopping import stopping_in_time
with stopping_in_time(lambda: print("last words", flush=True), grace=0.1):
    signal.signal(signal.SIGTERM, lambda *_: None)
    print("waiting", flush=True)
    time.sleep(120)
"""


def test_a_command_that_cannot_hear_the_signal_still_ends_as_stopped():
    process = start_python("-c", DEAF)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGTERM)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, output) == (130, "last words\nStopped. Repeat the command to carry on.\n")
