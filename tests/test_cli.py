"""Bad input: one message, exit status 2, and no training."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer

from cvrunner.cli import app
from cvrunner.cohort.reader import read_cohort
from cvrunner.commands.compare import compare
from cvrunner.config.loading import load_config
from cvrunner.report.terminal import console, show_results
from cvrunner.runs.folder import RunFolder
from tests.evaluation.tables import predictions_table
from tests.studies import invoke

SMALL = ["--backbone", "test_resnet", "--no-pretrained", "--image-size", 32, "--inner-folds", 2]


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


COMMANDS = typer.main.get_command(app).commands
# What each command needs besides the flag under test, by the name of the parameter
REQUIRED = {
    "run": ["run"],
    "sources": ["a.csv"],
    "ratings": ["a.csv"],
    "folder": ["export"],
    **{name: [f"--{name}", "x"] for name in ("data", "out", "patient", "reference")},
}


def with_required(command, parameter, *arguments):
    others = [each.name for each in COMMANDS[command].params if each.required and each is not parameter]
    return invoke(command, *(word for name in others for word in REQUIRED[name]), *arguments)


@pytest.fixture
def built_once(monkeypatch, tmp_path):
    """Runs in an empty folder, and spares Typer from building the commands anew for each of hundreds of calls."""
    group = typer.main.get_command(app)
    group.commands = COMMANDS
    monkeypatch.setattr("typer.testing._get_command", lambda _: group)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("built_once")
@pytest.mark.parametrize("command", COMMANDS)
def test_no_flag_keeps_the_last_of_two_values(command, tmp_path):
    for option in COMMANDS[command].params:
        flag = option.opts[0]
        if option.secondary_opts:
            arguments, message = [flag, *option.secondary_opts], f"{flag} and --no-{flag[2:]} contradict each other"
        elif flag.startswith("--") and not (option.multiple or option.is_flag):
            arguments, message = [flag, 3, f"{flag}=4"], f"{flag} takes one value, but was given 2: '3', '4'."
        else:
            continue
        result = with_required(command, option, *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cv", "--label-column", "dx", "--label-column", "grade"], "--label-column takes one value"),
        (["explain", "run", "--patient", "p", "--arm", "a", "--backbone", "b"], "--arm takes one value"),
        # These pass the check, and fail later for want of the config.
        (["cv", "--config", "no.yaml", "--config=no.yaml", "--frozen", "--frozen"], "Cannot read the config"),
        (["cv", "--config", "no.yaml", "--positive", "a", "--positive", "b"], "Cannot read the config"),
        (["cv", "--config", "no.yaml", "--positive", "--frozen", "--no-frozen"], "Cannot read the config"),
    ],
)
def test_only_different_values_of_a_flag_that_takes_one_are_refused(arguments, message):
    result = invoke(*arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def holds_a_path(annotation):
    return annotation is Path or any(map(holds_a_path, get_args(annotation)))


@pytest.mark.usefixtures("built_once")
@pytest.mark.parametrize("command", app.registered_commands, ids=lambda command: command.callback.__name__)
def test_no_path_may_be_the_url_of_a_web_page(command, tmp_path):
    name, types = command.callback.__name__.replace("_", "-"), get_type_hints(command.callback)
    paths = [parameter for parameter in COMMANDS[name].params if holds_a_path(types[parameter.name])]
    assert paths
    for parameter in paths:
        flag = [each for each in parameter.opts[:1] if each.startswith("--")]
        result = with_required(name, parameter, *flag, "https://example.org/run")
        assert (result.exit_code, "https://example.org/run is a URL" in result.stderr) == (2, True), result.output
    assert not list(tmp_path.iterdir())


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert invoke("init", "~/study.yaml").exit_code == 0
    assert (tmp_path / "home" / "study.yaml").is_file()


def test_a_study_without_a_report_prints_its_results_and_says_how_to_get_one(cohort, tmp_path):
    flags = [*SMALL[:5], "--frozen", "--executor", "inline", "--no-report"]
    result = invoke("fixed-split", "--data", cohort, "--out", tmp_path, *flags)
    assert result.exit_code == 0, result.output
    assert "AUROC" in result.stdout
    assert result.stdout.endswith(f"run: cvrunner report {tmp_path}\n")
    assert "report.html" not in result.output
    assert not (tmp_path / "report").exists()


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


@pytest.mark.usefixtures("built_once")
def test_help_lists_the_commands_in_the_order_of_a_study():
    text = invoke("--help").output
    places = [text.index(f" {name}  ") for name in ("demo", "init", "audit", "cv", "report", "export", "predict")]
    assert (places == sorted(places), "Prepare the data" in text, "<bool>" in text) == (True, True, False)


@pytest.mark.usefixtures("built_once")
@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_an_example_that_parses_and_no_type_for_a_switch(command):
    text = invoke(command, "--help").output
    assert "<bool>" not in text and "<list[" not in text
    arguments = shlex.split(re.search(rf"Example: cvrunner {command} (.*)", text)[1])
    assert any(COMMANDS[command].make_context(command, arguments).params.values())
