"""The drivers, GPUs and builds are given here, since there may be none."""

import pytest

from cvrunner.core.gpus import Gpu, TorchBuild, describe_incompatibility, installed_gpus
from tests.cluster.drivers import stand_in_driver

CU130 = TorchBuild("2.14.1+cu130", "13.0", ["sm_75", "sm_80", "sm_90a", "sm_120"], True)
CU126 = TorchBuild("2.14.1+cu126", "12.6", ["sm_50", "sm_70", "sm_90"], True)
STALLED = TorchBuild("2.14.1+cu130", "13.0", [], False)


@pytest.mark.parametrize(
    ("gpu", "build", "phrases"),
    [
        (Gpu("H100", "580.65.06", 9.0), CU130, []),
        (Gpu("V100", "535.104.05", 7.0), CU126, []),
        (Gpu("V100", "580.65.06", 7.0), CU130, ["capability of 7.5", "torch==2.14.1+cu126"]),
        (Gpu("A100", "550.54.15", 8.0), STALLED, ["needs driver 580", "driver 550.54.15", "torch==2.14.1+cu126"]),
        (Gpu("B200", "570.86", 10.0), STALLED, ["Install driver 580 or later", "+cu130"]),
        (Gpu("T4", "470.82", 0), STALLED, ["Install driver 525 or later", "+cu126"]),
        (Gpu("L4", "580.65", 8.9), TorchBuild("2.14.1+cpu", None, [], False), ["without CUDA", "torch==2.14.1+cu130"]),
        (Gpu("L4", "580.65", 8.9), STALLED, ["cannot start CUDA", "The wheel suits it"]),
    ],
)
def test_a_fault_names_the_driver_and_the_wheel(gpu, build, phrases):
    fault = describe_incompatibility(gpu, build)
    assert bool(fault) == bool(phrases)
    assert [phrase for phrase in phrases if phrase not in fault] == []


def test_the_gpus_are_asked_of_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in_driver(tmp_path, "echo 'Tesla V100-SXM2-16GB, 550.54.15, 7.0'"))
    assert installed_gpus() == [Gpu("Tesla V100-SXM2-16GB", "550.54.15", 7.0)]
    stand_in_driver(tmp_path, "case $1 in *compute_cap) exit 2;; esac; echo 'Tesla T4, 470.82'")
    assert installed_gpus() == [Gpu("Tesla T4", "470.82", 0)]
    stand_in_driver(tmp_path, "echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(OSError, match="version mismatch"):
        installed_gpus()
