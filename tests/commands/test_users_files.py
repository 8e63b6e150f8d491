"""No command replaces or deletes a file that cvrunner did not write."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from tests.studies import TINY, invoke

pytestmark = pytest.mark.slow

BEFORE_THE_LEDGER = Path(__file__).parents[1] / "stored/e2a1a12"
MINE = b"three years of my work\n"
NAMED_BY_A_HASH = re.compile(r"(fits|folds|searches|backbones|scratch)/.*[0-9a-f]{20}")


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(MINE)


@pytest.fixture(scope="module")
def commands(cohort, tmp_path_factory, blank_figures):
    """For each command: its arguments for a folder, and a folder that it has written."""
    root = tmp_path_factory.mktemp("commands")
    searched = {
        "frozen": True,
        "search": {"trials": 2, "probe_c": [0.1, 1]},
        "track": ["tensorboard", "mlflow"],
        "report": True,
        "figures": True,
    }
    (root / "config.yaml").write_text(json.dumps(TINY | searched))
    study, run = ["--config", root / "config.yaml", "--data", cohort, "--out"], root / "fixed-split"
    arguments = {
        "fixed-split": lambda out: ["fixed-split", *study, out],
        "report": lambda out: ["report", out],
        "dry-run": lambda out: ["cv", "--dry-run", *study, out],
        "audit": lambda out: ["audit", *study, out],
        "compare": lambda out: ["compare", run, "--reference", "mean", "--out", out],
        "predict": lambda out: ["predict", run, "--data", cohort, "--allow-seen", "--out", out / "pred.csv"],
        "init": lambda out: ["init", out / "cvrunner.yaml"],
    }
    folders = {name: run if name == "report" else root / name for name in arguments}
    for name, folder in folders.items():
        folder.mkdir(exist_ok=True)
        if name != "report":
            result = invoke(*arguments[name](folder))
            assert result.exit_code == 0, result.output
    return {name: (arguments[name], folders[name]) for name in arguments}


@pytest.mark.parametrize("command", ["fixed-split", "report", "dry-run", "audit", "compare", "predict", "init"])
def test_a_users_file_survives_under_every_name_that_a_command_writes(commands, tmp_path, command):
    arguments, written = commands[command]
    # TensorBoard's names hold the time, so no two commands write the same one.
    names = [name for name in files_in(written) if not name.startswith("tensorboard/")]
    assert names

    def require_refusal(folder, name):
        plant(folder / name)
        before, result = files_in(folder), invoke(*arguments(folder))
        assert (result.exit_code, name in result.stderr) == (2, True), (name, result.output)
        assert files_in(folder) == before, name

    if command == "report":
        names = [name for name in names if name.startswith("report/")]
    else:
        for number, name in enumerate(names):
            require_refusal(tmp_path / str(number), name)

    # In a folder of cvrunner's own, a file that is named by a hash and has other content counts as damaged.
    own = shutil.copytree(written, tmp_path / "own")
    for name in (name for name in names if not NAMED_BY_A_HASH.match(name) and name != "mlflow.db"):
        require_refusal(own, name)
        shutil.copy(written / name, own / name)


def test_a_users_files_inside_a_run_survive_another_plan(commands, tmp_path):
    arguments, written = commands["fixed-split"]
    run = shutil.copytree(written, tmp_path / "run")
    names = ["report/notes.txt", "report/figures/mine.png", "examples/mine.jpg", "scratch/inputs/mine.npy"]
    names += ["tensorboard/metrics/events.out.tfevents.1.mine", ".run.json.partial"]
    for name in names:
        plant(run / name)
    assert invoke(*arguments(run), "--seed", 1, "--no-examples").exit_code == 0
    assert [(run / name).read_bytes() for name in names] == [MINE] * len(names)
    assert len(list(run.glob("earlier/*/report/metrics.csv"))) == 1


def test_a_cohort_that_lies_in_the_out_folder_survives(commands, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cohort, "examples")
    shutil.copy(commands["dry-run"][1] / "splits.parquet", tmp_path)
    images = read_cohort(cohort).images
    images.assign(image="examples/" + images["image"]).to_csv("t.csv", index=False)
    before, result = files_in(tmp_path), invoke("cv", "--data", "t.csv", "--splits", "splits.parquet", "--out", ".")
    assert (result.exit_code, "is not a run folder, but holds examples/" in result.stderr) == (2, True)
    assert files_in(tmp_path) == before


def test_predict_removes_its_own_stale_metrics_and_no_one_elses(commands, cohort, tmp_path):
    unlabelled = read_cohort(cohort).images.drop(columns="label")
    stale = shutil.copytree(commands["predict"][1], tmp_path / "stale")
    plant(tmp_path / "pred-metrics.csv")
    for folder in (stale, tmp_path):
        cvrunner.predict(commands["report"][1], unlabelled, folder / "pred.csv", allow_seen=True, image_root=cohort)
        assert "label" not in pd.read_csv(folder / "pred.csv")
    assert not (stale / "pred-metrics.csv").exists()
    assert (tmp_path / "pred-metrics.csv").read_bytes() == MINE


@pytest.mark.parametrize(
    ("command", "stored", "table"),
    [
        ("report", "searched", "report/metrics.csv"),
        ("dry-run", "dry-run", "splits.csv"),
        ("audit", "audit", "audit.csv"),
        ("compare", "compared", "patients.csv"),
        ("predict", "predicted", "pred.csv"),
    ],
)
def test_a_folder_from_before_the_ledger_is_cvrunners_own_unless_it_was_edited(
    commands, tmp_path, command, stored, table
):
    arguments, old = commands[command][0], shutil.copytree(BEFORE_THE_LEDGER / stored, tmp_path / "old")
    for path in list(old.glob("frozen*.csv")):
        path.rename(path.with_name(path.name.replace("frozen", "pred")))
    edited = shutil.copytree(old, tmp_path / "edited")
    result = invoke(*arguments(old))
    assert result.exit_code == 0, result.output

    (edited / table).write_text((edited / table).read_text().replace("\n", ",my note\n"))
    result = invoke(*arguments(edited))
    assert (result.exit_code, table in result.stderr) == (2, True)
