"""On a file system without flock. The stand-in is a flock that fails as theirs does."""

import errno
import fcntl
import subprocess
import sys

import pytest
from filelock import Timeout

from cvrunner.core import locks
from tests.studies import invoke, patients_csv, run_tiny, scratch_files


@pytest.fixture(params=["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(getattr(errno, request.param), "no flock here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)


def test_a_lease_keeps_a_second_command_out(no_flock, tmp_path):
    with locks.hold(tmp_path / "lock"):
        with pytest.raises(Timeout):
            locks.hold(tmp_path / "lock")
        assert locks.is_held(tmp_path / "lock")
    assert not locks.is_held(tmp_path / "lock")


@pytest.mark.parametrize("no_flock", ["ENOSYS"], indirect=True)
def test_a_requeued_job_takes_over_the_lease_of_one_killed_on_another_host(no_flock, cohort, original, finished):
    lease = f"filelock.SoftFileLease({str(finished / 'scratch' / locks.LEASE)!r}, lease_duration=1.0)"
    elsewhere = "import socket, os; socket.gethostname = lambda: 'another'; import filelock"
    subprocess.run([sys.executable, "-c", f"{elsewhere}; held = {lease}.acquire(); os._exit(0)"], check=True)
    assert locks.LEASE in scratch_files(finished)
    run_tiny(cohort, finished)
    assert (patients_csv(finished), scratch_files(finished)) == (patients_csv(original), ["lock", "report.json"])
    assert invoke("status", finished).output.startswith("complete")
