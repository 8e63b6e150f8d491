"""Windows cannot delete a file that is mapped into memory. The stand-in is an unlink that refuses as it does."""

import os

import psutil
import pytest

import cvrunner
from cvrunner.cluster.ray_connection import short_temp_folder
from tests.studies import invoke, run_tiny

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("frozen", [False, True])
def test_no_command_deletes_a_file_that_it_has_mapped(cohort, tmp_path, monkeypatch, frozen):
    unlink, checked = os.unlink, []

    def as_on_windows(path, **options):
        if (name := os.path.basename(path)).startswith(("images", "features")):  # noqa: PTH119
            checked.append(name)
            assert not [each for each in psutil.Process().memory_maps() if each.path.endswith(f"/{name}")]
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", as_on_windows)
    run_tiny(cohort, tmp_path, "fixed-split", frozen=frozen, compile="auto", epochs=1)
    cvrunner.predict(tmp_path, cohort, allow_seen=True)
    if frozen:
        (tmp_path / "c.yaml").write_text("{backbones: test_resnet, pretrained: false, image_size: 32, figures: false}")
        assert (
            invoke("audit", "--config", tmp_path / "c.yaml", "--data", cohort, "--out", tmp_path / "a").exit_code == 0
        )
    assert len(checked) >= 2


def test_rays_folder_moves_to_tmp_only_where_there_is_one(monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    long = r"C:\Users\researcher\AppData\Local\Temp"
    assert [short_temp_folder(system, long) for system in ("win32", "darwin")] == [{}, {"RAY_TMPDIR": "/tmp"}]
