"""A repeated command does what is missing, and nothing else."""

import errno
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cvrunner
from cvrunner.aggregation.rules import RULES
from cvrunner.aggregation.rules.learned import PLATT
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.store import Store
from cvrunner.runs.folder import RunFolder
from tests.studies import invoke, patients_csv, registered, run_tiny

pytestmark = pytest.mark.slow


def test_a_repeated_command_trains_nothing_even_if_the_files_moved(cohort, original, finished, tmp_path):
    shutil.copytree(cohort, tmp_path / "data/nested")
    again = run_tiny(tmp_path / "data", finished)
    assert again.worked("fit") == again.worked("fold") == []
    assert patients_csv(finished) == patients_csv(original)


@pytest.mark.parametrize(
    ("change", "new_fits"),
    [
        ({"methods": ["vote"], "rotation_degrees": 15.0}, 0),
        ({"repeats": 2}, 6),
        ({"backbones": ["test_resnet", "test_convnext"]}, 6),
        ({"learning_rate": 2e-3}, 6),
    ],
)
def test_a_changed_setting_trains_only_what_is_new_and_destroys_nothing(cohort, original, finished, change, new_fits):
    RunFolder(finished).store.write("report/report.html", b"the earlier report")
    assert len(run_tiny(cohort, finished, report=True, **change).worked("fit")) == new_fits
    assert [path.read_bytes() for path in finished.glob("earlier/*/report/report.html")] == [b"the earlier report"]
    assert (finished / "report/report.html").read_bytes() != b"the earlier report"
    back = run_tiny(cohort, finished)
    assert back.worked("fit") == back.worked("fold") == []
    assert patients_csv(finished) == patients_csv(original)


@pytest.mark.parametrize(
    ("pattern", "fits"),
    [
        ("fits/*/logits.parquet", 1),
        ("fits/*/weights.safetensors", 1),
        ("fits/*/seal.json", 1),
        ("folds/*/patients.parquet", 0),
        ("run.json", 0),
        ("images.parquet", 0),
    ],
)
@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, path.stat().st_size // 2), os.remove])
def test_a_damaged_file_is_noticed_and_only_its_work_is_redone(cohort, original, finished, pattern, fits, damage):
    damage(min(finished.glob(pattern)))
    if not fits:
        with pytest.raises(InputError, match=r"[Rr]epeat (its|the run's) command"):
            patients_csv(finished)
    assert len(run_tiny(cohort, finished).worked("fit")) == fits
    assert patients_csv(finished) == patients_csv(original)


def test_a_changed_image_never_meets_a_stale_fit(cohort, original, finished, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    Image.new("RGB", (60, 40), "purple").save(min(data.glob("*.png")))
    run_tiny(data, finished)
    run_tiny(data, tmp_path / "fresh")
    assert patients_csv(finished) == patients_csv(tmp_path / "fresh") != patients_csv(original)


def test_a_folder_that_holds_another_cohort_is_refused_and_left_alone(cohort, original, finished, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data", ignore=shutil.ignore_patterns("*-00-15-*"))
    with pytest.raises(InputError, match=r"different cohort: .* DC-00-15"):
        run_tiny(data, finished)
    assert patients_csv(finished) == patients_csv(original)
    assert invoke("status", finished).output.startswith("complete")


def test_a_full_disk_loses_no_finished_fit(cohort, original, tmp_path, monkeypatch):
    write, folder = Store.write, RunFolder(tmp_path)

    def full_at_the_second_fit(store, name, content):
        if len(list(tmp_path.glob("fits/*/seal.json"))) == 1 and any(folder.scratch.inputs.path().glob("reserve*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, name, content)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"disk .* is full"):
        patch.setattr(Store, "write", full_at_the_second_fit)
        run_tiny(cohort, tmp_path)
    assert len(run_tiny(cohort, tmp_path).worked("fit")) == 4
    assert patients_csv(tmp_path) == patients_csv(original)


def test_a_corrected_rule_redoes_the_folds_and_no_fit(cohort, finished):
    corrected = replace(PLATT, traits=replace(PLATT.traits, version=2), apply=lambda e, _: e.index.mean(e.p) / 2)
    with registered(RULES, corrected):
        with pytest.raises(InputError, match="These methods have changed since the run fitted them: platt"):
            cvrunner.predict(finished, cohort, allow_seen=True)
        again = run_tiny(cohort, finished)
        assert (len(again.worked("fit")), len(again.worked("fold"))) == (0, 3)
        scores = cvrunner.load_run(finished).patients.pivot(index="patient", columns="method", values="probability")
        np.testing.assert_allclose(scores["platt"], scores["mean"] / 2)
