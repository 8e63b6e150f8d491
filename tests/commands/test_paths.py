"""A run finds its inputs from any working directory, and takes no URL of a web page."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load

import cvrunner
from tests.bags import planted_bags, run_bags, write_cohort
from tests.studies import invoke, run_tiny

LABELS = np.arange(20) % 2


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def held_out_patient(run):
    return cvrunner.load_run(run).patients["patient"].iloc[0]


@pytest.mark.parametrize("moved", [False, True])
def test_relative_features_are_found_from_another_folder_and_in_a_project_that_moved(project, monkeypatch, moved):
    reading = write_cohort(project, LABELS, planted_bags(LABELS, sizes=(5, 9), share=0.3))
    arms = [{"name": "wide", "features": "uni", "epochs": 1, "model_arguments": {"hidden": 20}}]
    run_bags("run", "fixed-split", arms=arms, **reading | {"data": reading["data"].name})
    project = project.rename(project.with_name("moved")) if moved else project
    monkeypatch.chdir(project if moved else project.parent)
    run, table = project / "run", project / reading["data"].name

    predicted = cvrunner.predict(run, table, methods="mean", allow_seen=True, quiet=True).patients.query("not seen")
    expected = cvrunner.load_run(run).patients.query("method == 'mean'")
    np.testing.assert_allclose(predicted["probability"], expected["probability"], atol=1e-6)
    assert invoke("explain", run, "--patient", held_out_patient(run)).exit_code == 0
    assert load(next(run.glob("fits/*/weights.safetensors")).read_bytes())["head.weight"].shape == (1, 20)


def test_relative_images_are_found_from_another_folder(cohort, project, monkeypatch):
    shutil.copytree(cohort, "images")
    run_tiny("images", "run", "fixed-split", frozen=True)
    monkeypatch.chdir(project.parent)
    result = invoke("explain", project / "run", "--patient", held_out_patient(project / "run"), "--image=-40-")
    assert result.exit_code == 0, result.output
    assert len(list(project.parent.glob("results/explain/*/*/*.png"))) == 1


@pytest.mark.parametrize("key", ["out", "data", "features", "cache", "splits", "config"])
def test_a_url_is_refused_from_python_before_anything_is_written(cohort, project, key):
    with pytest.raises(cvrunner.InputError, match=r"https://example\.org/run is a URL"):
        cvrunner.cross_validate(**{"data": cohort, key: "https://example.org/run"})
    assert list(project.iterdir()) == []
