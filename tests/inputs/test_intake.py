"""What is learnt from the pixels: when they are decoded, and how deep ones are scaled."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import cvrunner
from cvrunner.core.errors import InputError
from cvrunner.runs.folder import RunFolder
from cvrunner.sources.decoding import pixel_hash
from cvrunner.sources.pictures import Pictures
from tests.studies import TINY, fix_two_folds, invoke, run_tiny


@pytest.fixture
def decoded(monkeypatch):
    """The name of each file that is opened as an image."""
    names, open_image = [], Image.open

    def opening(file):
        if hasattr(file, "name"):  # the report's thumbnails are opened from memory
            names.append(file.name)
        return open_image(file)

    monkeypatch.setattr(Image, "open", opening)
    return names


def test_a_finished_command_decodes_no_image(cohort, original, finished, decoded):
    run_tiny(cohort, finished)
    run_tiny(cohort, finished, methods=["vote"])
    assert decoded == []
    run_tiny(cohort, finished, epochs=1)
    assert len(set(decoded)) == 60


def test_an_image_that_changes_but_keeps_its_size_and_time_is_noticed(cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    Image.new("RGB", (60, 40), "red").save(path := min(data.glob("*.png")), "BMP")
    run_tiny(data, tmp_path / "run", frozen=True)
    before = path.stat()
    Image.new("RGB", (60, 40), "blue").save(path, "BMP")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert (
        "Note: 1 image changed since the last command in this folder."
        in run_tiny(data, tmp_path / "run", frozen=True).lines
    )


def test_a_corrected_source_decodes_again(cohort, finished, decoded, monkeypatch):
    monkeypatch.setattr(Pictures, "version", Pictures.version + 1)
    run_tiny(cohort, finished)
    assert len(set(decoded)) == 60


@pytest.fixture
def twelve_bits(cohort, tmp_path, monkeypatch):
    """The cohort in 12-bit grey, and an image of a patient whom the first fold holds out."""
    (data := tmp_path / "data").mkdir()
    for path in cohort.glob("*.png"):
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) * 16).save(data / path.name)
    return data, min(data.glob(f"*_{min(fix_two_folds(cohort, monkeypatch))}-*"))


def brighten(path, where):
    values = np.array(Image.open(path))
    values[where] = 65535
    Image.fromarray(values).save(path)


def first_folds_weights(out):
    folder = RunFolder(out)
    return [folder.weights(member["test_resnet"]) for member in folder.record().folds[0].fits]


@pytest.mark.parametrize("fault", [np.s_[5, 5], np.s_[:, 7]], ids=["pixel", "line"])
def test_a_hot_pixel_in_a_held_out_image_scales_no_other(twelve_bits, tmp_path, fault):
    data, held_out = twelve_bits
    run_tiny(data, tmp_path / "clean", frozen=True)
    brighten(held_out, fault)
    said = run_tiny(data, tmp_path / "hot", frozen=True).lines
    assert RunFolder(tmp_path / "hot").record().bit_depth == 12
    assert first_folds_weights(tmp_path / "hot") == first_folds_weights(tmp_path / "clean")
    assert f"Note: Values above 12 bits were read as white in 1 image: {held_out.name}." in said


def test_a_held_out_image_never_sets_the_depth(twelve_bits, tmp_path):
    data, held_out = twelve_bits
    run_tiny(data, tmp_path / "clean", frozen=True)
    brighten(held_out, np.s_[:9, :9])
    with pytest.raises(InputError, match=rf"all held out in one fold, .*{held_out.name}.*intensity: {{depth: 12}}"):
        run_tiny(data, tmp_path / "bright", frozen=True)
    run_tiny(data, tmp_path / "bright", frozen=True, intensity={"depth": 12})
    assert first_folds_weights(tmp_path / "bright") == first_folds_weights(tmp_path / "clean")


def test_ct_that_scaling_would_flatten_is_named_and_its_window_is_kept_for_predict(cohort, tmp_path):
    (data := tmp_path / "data").mkdir()
    for path in cohort.glob("*.png"):
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) + 32768).save(data / path.name)
    (tmp_path / "config.yaml").write_text("intensity: {window: [32768, 33023]}")
    audit = ["audit", "--no-scores", "--data", data, "--out", tmp_path / "audit"]
    said = invoke(*audit).output
    assert "Found: Contrast. Scaling leaves the tissue of 60 images nearly flat: SOB_B_F-00-1-100-001.png" in said
    assert "Contrast" not in invoke(*audit, "--config", tmp_path / "config.yaml").output

    run = cvrunner.fixed_split(data, tmp_path / "run", config=tmp_path / "config.yaml", frozen=True, **TINY)
    grey = [pixel_hash(Image.open(cohort / name).convert("L").convert("RGB")) for name in run.images["image"]]
    assert run.images["pixel_hash"].tolist() == grey
    predicted = cvrunner.predict(run, data, allow_seen=True).patients.query("not seen")
    np.testing.assert_allclose(predicted["probability"], run.patients["probability"], atol=1e-5)
