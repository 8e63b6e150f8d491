"""The drivers, cards and builds are given here, since there may be none."""

import pytest

from cvrunner.core.cards import Card, TorchBuild, fault_of, installed_cards
from tests.cluster.drivers import stand_in_driver

CU130 = TorchBuild("2.14.1+cu130", "13.0", ["sm_75", "sm_80", "sm_90a", "sm_120"], True)
CU126 = TorchBuild("2.14.1+cu126", "12.6", ["sm_50", "sm_70", "sm_90"], True)
STALLED = TorchBuild("2.14.1+cu130", "13.0", [], False)


@pytest.mark.parametrize(
    ("card", "build", "phrases"),
    [
        (Card("H100", "580.65.06", 9.0), CU130, []),
        (Card("V100", "535.104.05", 7.0), CU126, []),
        (Card("V100", "580.65.06", 7.0), CU130, ["capability of 7.5", "torch==2.14.1+cu126"]),
        (Card("A100", "550.54.15", 8.0), STALLED, ["needs driver 580", "driver 550.54.15", "torch==2.14.1+cu126"]),
        (Card("B200", "570.86", 10.0), STALLED, ["Install driver 580 or later", "+cu130"]),
        (Card("T4", "470.82", 0), STALLED, ["Install driver 525 or later", "+cu126"]),
        (Card("L4", "580.65", 8.9), TorchBuild("2.14.1+cpu", None, [], False), ["without CUDA", "torch==2.14.1+cu130"]),
        (Card("L4", "580.65", 8.9), STALLED, ["cannot start CUDA", "The wheel suits it"]),
    ],
)
def test_a_fault_names_the_driver_and_the_wheel(card, build, phrases):
    fault = fault_of(card, build)
    assert bool(fault) == bool(phrases)
    assert [phrase for phrase in phrases if phrase not in fault] == []


def test_the_cards_are_asked_of_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, "echo 'Tesla V100-SXM2-16GB, 550.54.15, 7.0'"))
    assert installed_cards() == [Card("Tesla V100-SXM2-16GB", "550.54.15", 7.0)]
    stand_in_driver(tmp_path, "case $1 in *compute_cap) exit 2;; esac; echo 'Tesla T4, 470.82'")
    assert installed_cards() == [Card("Tesla T4", "470.82", 0)]
    stand_in_driver(tmp_path, "echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(OSError, match="version mismatch"):
        installed_cards()
