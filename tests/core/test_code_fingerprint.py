import importlib
import os
import subprocess
import sys

import pytest

from cvrunner.core.code_fingerprint import code_fingerprint

FILES = {
    "mine.py": """
import functools, logging
import numpy as np
import layers
from shapes import width

LOG, RATES, KINDS = logging.getLogger("mine"), {"drop": 0.1}, {"a", "b", "c"}

@functools.cache
def depth():
    return 2

class Base:
    @staticmethod
    def scale():
        return 3

class Mine(Base):
    def __init__(self, size=4):
        self.size, self.start = size, np.zeros(5)

    @property
    def bias(self):
        return True

    def build(self):
        from late import last  # a comment
        LOG.info("%s", KINDS)
        return [layers.block(RATES["drop"]) for _ in range(depth())], width(), last(), self.scale()

def unrelated():
    return 6
""",
    "layers.py": "def block(rate):\n    return rate + 7\n",
    "shapes.py": "WIDTH = 8\ndef width():\n    return WIDTH\n",
    "late.py": "def last():\n    return 9\n",
}


def hash_of(folder, monkeypatch, old="", new=""):
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        found = code_fingerprint(importlib.import_module("mine").Mine())
    for name in FILES:
        del sys.modules[name[:-3]]
    return found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[(f" {number}\n", " 0\n") for number in (2, 3, 7, 8, 9)],
        *[
            ("0.1", "0.2"),
            ("size=4", "size=5"),
            ("zeros", "ones"),
            ("True", "False"),
            ('"c"', '"d"'),
            ("rate +", "rate -"),
        ],
    ],
)
def test_a_change_to_anything_that_it_reaches_changes_the_hash(tmp_path, monkeypatch, old, new):
    assert hash_of(tmp_path / "a", monkeypatch)[0] != hash_of(tmp_path / "b", monkeypatch, old, new)[0]


@pytest.mark.parametrize(("old", "new"), [("a comment", "another\n"), (" 6\n", " 0\n")])
def test_comments_and_other_code_do_not(tmp_path, monkeypatch, old, new):
    found = hash_of(tmp_path / "a", monkeypatch)
    assert found == hash_of(tmp_path / "b", monkeypatch, old, new)
    assert found[1] == {"mine", "layers", "shapes", "late"}


def test_another_process_finds_the_same_hash(tmp_path, monkeypatch):
    found, _ = hash_of(tmp_path / "a", monkeypatch)
    script = "import mine; from cvrunner.core.code_fingerprint import *; print(code_fingerprint(mine.Mine())[0])"
    other = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "a", env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    assert other.decode().strip() == found
