import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from cvrunner.commands.status import describe_status
from cvrunner.runs.folder import RunFolder

NOBODY = 65534


@contextmanager
def read_only(folder):
    paths, user = [folder, *folder.rglob("*")], os.geteuid()
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)  # root may write anywhere
    try:
        yield
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o755)


def test_status_reads_a_folder_that_it_cannot_write_to(finished, monkeypatch):
    monkeypatch.chdir(finished)
    with read_only(finished):
        with pytest.raises(PermissionError):
            Path("scratch/lock").open("ab")  # noqa: SIM115
        assert describe_status(Path()) == ["complete", "fits 6/6 done; folds 3/3 done"]
    with RunFolder(finished).claimed(), read_only(finished):
        assert describe_status(Path())[0].startswith("running")
