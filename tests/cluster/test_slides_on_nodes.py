"""`embed` on a cluster whose worker cannot see the driver's slides."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from cvrunner.commands.embed import EmbedOptions, embed
from cvrunner.config.loading import load_config
from tests.cluster.clusters import add_worker, cluster_of
from tests.slides.synthetic_slides import section, write_dicom_slide, write_slide
from tests.studies import Transcript

SMALL = {"backbones": ["test_resnet"], "pretrained": False, "image_size": 32, "cpus_per_fit": 1, "precision": "fp32"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_node_copies_each_slide_from_the_driver_and_keeps_none(tmp_path):
    write_slide(tmp_path / "slides/a.svs", section())
    write_dicom_slide(tmp_path / "slides/b", section(seed=1))
    embed(
        load_config(data=tmp_path / "slides", executor="inline", **SMALL),
        EmbedOptions(),
        tmp_path / "inline",
        Transcript(),
    )

    (nodes := tmp_path / "nodes").mkdir()
    copied, left = set(), []

    def look(task):
        copied.update(nodes.glob("*/slide-*.lock"))
        if all(each.state == "done" for each in progress.tasks.values()) and task.kind == "slide":
            left.append([path for path in nodes.rglob("*") if path.suffix in ("", ".svs", ".dcm") and path.is_file()])

    progress, folder = Transcript(look), os.open(tmp_path, os.O_RDONLY)
    try:
        with cluster_of(nodes) as cluster:
            add_worker(cluster, 1, 0)
            only_here = Path(f"/proc/self/fd/{folder}/slides")  # which leads elsewhere in any other process
            config = load_config(data=only_here, address=cluster.address, **SMALL)
            embed(config, EmbedOptions(), tmp_path / "features", progress)
    finally:
        os.close(folder)
    assert (len(copied), left) == (3, [[]])  # one file, and a series of two
    assert not (tmp_path / "features/.cvrunner-scratch").exists()
    for name in ("h5_files/a.h5", "h5_files/b.h5"):
        with h5py.File(tmp_path / "features" / name) as remote, h5py.File(tmp_path / "inline" / name) as inline:
            np.testing.assert_array_equal(remote["features"], inline["features"])
