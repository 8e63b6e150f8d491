"""Bad input: one message, exit status 2, and no training."""

import shutil
import socket
import subprocess
import sys
from collections import namedtuple

import pytest

from cvrunner.cohort.reader import read_cohort
from cvrunner.commands.compare import compare
from cvrunner.config.loading import load_config
from cvrunner.report.terminal import console, show_results
from cvrunner.runs.folder import RunFolder
from tests.evaluation.tables import predictions_table
from tests.studies import invoke

SMALL = ["--backbone", "test_resnet", "--no-pretrained", "--image-size", 32, "--folds", 3, "--inner-folds", 2]


def refusal(out, *arguments):
    result = invoke("cv", "--out", out, *arguments)
    assert result.exit_code == 2, result.output
    assert result.stderr.startswith("Error: ")
    assert not (out / "fits").exists()
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--folds", 16], "16 folds need at least 16 groups"),
        (["--backbone", "resnet50.a1_in1"], "Did you mean 'resnet50.a1_in1k'?"),
        (["--backbone", "resnet18=nowhere.pth"], "no weights file nowhere.pth"),
        (["--backbone", "test_resnet"], "Two backbones have the same name"),
        (["--group-by", "patients"], "Did you mean 'patient'?"),
        (["--positive", "cancer"], "there is no label 'cancer'"),
        (["--config", "nowhere.yaml"], "Cannot read the config"),
        (["--cpus-per-fit", 9999], "Each fit asks for 9,999 CPUs"),
        (["--address", "ray://127.0.0.1:10001"], "ray job submit"),
    ],
)
def test_a_wrong_flag_is_named(cohort, tmp_path, flags, message):
    assert message in refusal(tmp_path, "--data", cohort, *SMALL, *flags)


def test_missing_images_are_explained(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "CVRUNNER_DATA" in refusal(tmp_path / "out")
    assert "reads PNG, JPEG, TIFF, BMP, WebP, DICOM, NIfTI." in refusal(tmp_path / "out", "--data", tmp_path / "empty")
    assert "inside the data folder" in refusal(tmp_path / "out", "--data", tmp_path)


def test_every_file_that_does_not_decode_is_named(cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    broken = sorted(data.glob("*.png"))[::4]
    for size, path in enumerate(broken):
        path.write_bytes(path.read_bytes()[: size * 100])
    message = refusal(tmp_path / "out", "--data", data, *SMALL)
    assert "Cannot decode 15 files" in message
    assert all(path.name in message for path in broken)


def test_weights_that_cannot_be_had_are_an_error(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    message = refusal(tmp_path / "out", "--data", cohort, *SMALL[3:], "--backbone", "resnet18.a1_in1k")
    assert "Cannot get the weights of 'resnet18.a1_in1k'" in message


def test_a_dead_address_is_refused(cohort, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "Cannot join the Ray cluster" in refusal(tmp_path, "--data", cohort, *SMALL, "--address", address)


def test_too_little_disk_is_refused(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    assert "GB free" in refusal(tmp_path, "--data", cohort, *SMALL)


def test_a_second_command_on_a_folder_is_refused(cohort, tmp_path):
    with RunFolder(tmp_path).claimed():
        assert "Another command is working" in refusal(tmp_path, "--data", cohort, *SMALL)


def test_someone_elses_folder_is_not_overwritten(cohort, tmp_path):
    (tmp_path / "examples").mkdir()
    assert "is not a run folder" in refusal(tmp_path, "--data", cohort, *SMALL)


def test_help_imports_nothing_heavy():
    check = "import sys, cvrunner.cli; print({'numpy', 'pandas', 'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


@pytest.mark.parametrize("command", [["cv"], ["audit"], ["predict", "run", "--out", "p.csv"]])
def test_a_second_data_points_to_patients(command):
    result = invoke(*command, "--data", "images.csv", "--data", "clinical.csv")
    assert (result.exit_code, "as --patients" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["cv", "fixed-split"])
def test_a_group_column_of_cases_and_controls_is_called_that(cohort, tmp_path, command):
    images = read_cohort(cohort).images
    images.assign(group=images["label"].map({0: "control", 1: "case"})).to_csv(tmp_path / "t.csv")
    result = invoke(command, "--data", tmp_path / "t.csv", "--image-root", cohort, "--out", tmp_path / "run")
    assert "The `group` column holds only 'case', 'control'" in result.stderr
    assert "too small" not in result.stderr


def test_control_characters_from_a_table_never_reach_the_terminal(cohort, tmp_path):
    nasty, images = "\x1b]0;x\x07\x9b2J\u202e\r", read_cohort(cohort).images
    images.assign(label=images["label"].map({0: f"a{nasty}z", 1: "b"})).to_csv(tmp_path / "t.csv", quoting=1)
    audit = ["audit", "--no-scores", "--data", tmp_path / "t.csv", "--image-root", cohort, "--out", tmp_path / "out"]
    predictions = predictions_table(6, 1, 1).replace({"m1": f"m{nasty}1", "net": f"n{nasty}et"})
    outputs = [invoke(*audit).output, invoke(*audit, "--positive", "b").output]
    with (output := console()).capture() as captured:
        show_results(compare({"t": predictions}, "m0", None, load_config()), tmp_path, output)
    for text in (*outputs, captured.get()):
        assert r"\x1b]0;x\x07\x9b2" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e\r")
