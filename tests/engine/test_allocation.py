"""Worked examples, with the footprints given."""

from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from cvrunner.cluster.resources import Request
from cvrunner.config.loading import load_config
from cvrunner.engine.resources.allocation import limit_by_memory
from cvrunner.engine.resources.machines import Machines
from cvrunner.models.profiling import Footprint, measure_footprint
from tests.models.fits import small_fit, workload_of
from tests.studies import Transcript

LAPTOP, SERVER = {"CPU": 2, "memory": 20e9}, {"CPU": 16, "GPU": 2, "memory": 60e9}


@dataclass
class Described:
    node: dict

    def nodes(self):
        return [self.node]


@pytest.mark.parametrize(
    ("node", "settings", "gigabytes", "expected", "slots"),
    [
        (LAPTOP, {}, (5, 0, 0), Request(1), 2),
        (LAPTOP, {}, (12, 0, 0), Request(1, 0, 12 * 10**9), 1),
        (LAPTOP, {}, (30, 0, 0), Request(1, 0, 20 * 10**9), 1),
        # 85 % of a 24 GB GPU is 20.4.
        (SERVER, {}, (3, 5, 24), Request(1, 1), 2),
        (SERVER, {"gpus_per_fit": 0.5}, (3, 5, 24), Request(1, 0.5), 4),
        (SERVER, {"gpus_per_fit": 0.25}, (3, 10, 24), Request(1, 0.5), 4),
        (SERVER, {"pack_gpus": True}, (3, 6, 24), Request(1, 0.3333), 6),
        (SERVER, {"pack_gpus": True}, (3, 6, 80), Request(1, 0.25), 8),
        (SERVER, {"pack_gpus": True}, (3, 22, 24), Request(1, 1), 2),
        (SERVER, {"pack_gpus": True}, (11, 6, 80), Request(1, 0.25, 11 * 10**9), 5),
    ],
)
def test_as_many_fits_are_admitted_as_memory_holds(node, settings, gigabytes, expected, slots):
    config, progress = load_config(**settings), Transcript()
    with Machines(config, 60, nullcontext(Described(node)), progress) as machines:
        limit_by_memory(Footprint(*(each * 1e9 for each in gigabytes)), config.pack_gpus, machines, progress)
        assert (machines.request(), machines.slots()) == (expected, slots)
    assert any(line.startswith("Warning") for line in progress.lines) == (gigabytes[0] == 30)


def test_a_fits_memory_grows_with_its_batch(tmp_path):
    few, many = (
        measure_footprint(workload_of(*small_fit(tmp_path, batch_size=size)), False).memory for size in (2, 4096)
    )
    # Each image's own input, of 3 × 32 × 32 floats, is among the activations.
    assert many - few > 4094 * 3 * 32 * 32 * 4
