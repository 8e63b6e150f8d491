"""Commands whose inputs and outputs lie on a real S3 server."""

import json
import os
import shutil
from threading import Timer

import h5py
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.core.buckets import lease
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.paths import location
from cvrunner.core.urls import cache_folder
from cvrunner.slides.feature_files import slide_of
from tests.bags import planted_bags, write_cohort
from tests.scans import MEAN, SPACING, STUDY, scan_table
from tests.slides.synthetic_slides import section, write_dicom_slide, write_slide
from tests.sources.volumes import write_series
from tests.studies import TINY, Transcript, fit_facts, invoke, patients_csv, run_tiny, start_python, wait_until

pytestmark = pytest.mark.slow
EMBED = ["--backbone", "test_resnet", "--no-pretrained", "--image-size", 32, "--executor", "inline"]


@pytest.fixture
def say(tmp_path):
    """Runs a command, which must name neither a local copy nor the credentials."""

    def run(*arguments, status=0):
        result = invoke(*arguments)
        assert result.exit_code == status, result.output or result.exception
        assert not leaks(result.output.encode(), tmp_path), result.output
        return result.output

    return run


def leaks(content, tmp_path):
    secrets = f"{tmp_path}/machine-", os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["AWS_ACCESS_KEY_ID"]
    return [text for text in secrets if text.encode() in content]


def settings_file(tmp_path, **settings):
    (path := tmp_path / "study.yaml").write_text(json.dumps(TINY | settings))
    return path


def after_fits(count, action):
    """Returns a transcript that calls `action` once, when so many fits are done."""
    done = set()

    def changed(task):
        if (task.kind, task.state) == ("fit", "done") and task.title not in done:
            done.add(task.title)
            if len(done) == count:
                action()

    return Transcript(changed)


def test_a_study_in_a_bucket_equals_a_local_one_and_serves_every_command_on_another_machine(
    bucket, cohort, original, new_machine, say, tmp_path
):
    data, run = bucket.put_folder("images", cohort), bucket / "run"
    bucket.put("study.yaml", settings_file(tmp_path, report=True).read_bytes())
    assert f"Report: {run}/report/report.html" in say(
        "cv", "--config", bucket / "study.yaml", "--data", data, "--out", run
    )
    copy = bucket.get_folder("run", tmp_path / "copy")
    assert (patients_csv(copy), set(fit_facts(copy))) == (patients_csv(original), set(fit_facts(original)))
    assert [json.loads(bucket.get("run/run.json"))["config"][key] for key in ("data", "out")] == [data, run]
    assert bucket.keys("run/scratch/") == []

    patient = cvrunner.load_run(original).patients["patient"].iloc[0]
    model, seen = bucket / "models/final.cvrunner", "--allow-seen"
    commands = [
        (["status", run], "complete"),
        (["report", run], f"{run}/report/report.html"),
        (["compare", run, original, "--reference", "run:mean", "--out", bucket / "compared"], bucket / "compared"),
        (["predict", run, "--data", data, "--out", bucket / "new.csv", seen], f"Wrote {bucket / 'new.csv'}"),
        (["explain", run, "--patient", patient, "--image=-40-", "--out", bucket / "maps"], f"Wrote {bucket / 'maps'}"),
        (["export", run, "--out", model, "--executor", "inline"], f"Wrote {model}"),
        (["status", model], "test_resnet"),
        (["validate", model, "--data", data, "--out", bucket / "external", seen], bucket / "external/report.html"),
        (["explain", bucket / "external", "--patient", patient, "--image=-40-", "--out", tmp_path / "maps"], "Wrote"),
        (["audit", "--data", data, "--no-scores", "--out", bucket / "audit"], "duplicates"),
        (["cv", "--config", bucket / "study.yaml", "--data", data, "--out", run], "0 fits to do"),
    ]
    for arguments, expected in commands:
        new_machine()
        assert expected in say(*arguments)
    expected = cvrunner.predict(original, cohort, tmp_path / "new.csv", allow_seen=True, quiet=True)
    assert len(expected.patients) and bucket.get("new.csv") == (tmp_path / "new.csv").read_bytes()
    assert {"compared/report.html", "external/report.html", "audit/audit.csv"} <= set(bucket.keys())
    assert [key for key in bucket.keys() if leaks(bucket.get(key), tmp_path)] == []  # noqa: SIM118

    cache = new_machine()
    loaded = cvrunner.load_run(run)
    pd.testing.assert_frame_equal(loaded.metrics, cvrunner.load_run(original).metrics)
    assert loaded.report.read_bytes() == bucket.get("run/report/report.html")
    assert not [*cache.rglob("weights.safetensors"), *cache.rglob("*.png")]


def test_only_the_files_that_a_table_names_are_downloaded_however_it_spells_them(bucket, cohort, say, tmp_path):
    bucket.put_folder("site=a/Images", cohort)
    rows = read_cohort(cohort).images.query("magnification == '40X'")[["image", "patient", "label"]]
    spellings = ["Images/{}.png", "images\\{}.PNG", "Images/{}", f"{bucket / 'site=a'}/Images/{{}}.png"]
    cells = [spellings[row % 4].format(name.removesuffix(".png")) for row, name in enumerate(rows["image"])]
    bucket.put("tables/images.csv", rows.assign(image=cells).drop(columns="label").to_csv(index=False).encode())
    bucket.put("tables/patients.csv", rows.drop(columns="image").to_csv(index=False).encode())
    folds = rows[["patient"]].assign(fold=rows.groupby("label").cumcount() % 2)
    bucket.put("tables/folds.csv", folds.to_csv(index=False).encode())
    flags = ["--data", bucket / "tables/images.csv", "--patients", bucket / "tables/patients.csv", "--frozen"]
    flags += ["--splits", bucket / "tables/folds.csv", "--image-root", bucket / "site=a", "--out", tmp_path / "run"]
    say("cv", "--config", settings_file(tmp_path), *flags)
    assert sorted(path.name for path in cache_folder().rglob("*.png")) == sorted(rows["image"])
    assert sorted(cvrunner.load_run(tmp_path / "run").images["image"]) == sorted("Images/" + rows["image"])

    bucket.delete(f"site=a/Images/{rows['image'].iloc[0]}")  # of which this machine still has a copy
    assert f"there is no file {cells[0]}" in say("cv", "--config", settings_file(tmp_path), *flags, status=2)


def test_scans_and_masks_in_a_bucket_give_the_results_of_local_ones(bucket, new_machine, say, tmp_path):
    table = scan_table(folder := tmp_path / "scans")
    ct = sitk.GetArrayFromImage(sitk.ReadImage(folder / table["image"][0]))
    write_series(folder / "series", ct, SPACING, name="IM{}")
    table.assign(image=["series", *table["image"][1:]]).to_csv(folder / "scans.csv", index=False)
    settings, data = STUDY | {"arms": [MEAN], "quiet": True}, f"{bucket.put_folder('scans', folder)}/scans.csv"
    local = cvrunner.cross_validate(folder / "scans.csv", tmp_path / "run", **settings)
    pd.testing.assert_frame_equal(cvrunner.cross_validate(data, bucket / "run", **settings).patients, local.patients)
    assert not list(cache_folder().rglob("mr.nii"))
    for command in (["explain", "--patient", table["patient"][0]], ["export"]):
        new_machine()
        assert "Wrote" in say(*command, bucket / "run", "--out", tmp_path / f"{command[0]}.cvrunner")


def test_a_benchmark_of_bags_in_a_bucket_equals_a_local_one(bucket, new_machine, say, tmp_path):
    labels = np.arange(24) % 2
    (folder := tmp_path / "project").mkdir()
    reading = write_cohort(folder, labels, planted_bags(labels, sizes=(5, 9), share=0.3))
    table = pd.read_csv(reading["data"])
    table.assign(second=np.arange(len(table)) // 2 % 2).to_csv(reading["data"], index=False)
    shutil.copy(first := next((folder / "uni").rglob("*.*")), first.with_stem("unlisted"))
    bucket.put_folder("project", folder)
    settings = {key: TINY[key] for key in ("folds", "repeats", "inner_folds", "executor", "figures", "refits")}
    settings |= reading | {"targets": ["label", "second"], "learner": "probe", "quiet": True, "track": "tensorboard"}
    local = cvrunner.cross_validate(**settings | {"features": folder / "uni", "out": tmp_path / "run"})
    places = {"data": bucket / f"project/{reading['data'].name}", "features": bucket / "project/uni"}
    remote = cvrunner.cross_validate(**settings | places | {"out": bucket / "run"})
    pd.testing.assert_frame_equal(remote.patients, local.patients)
    assert not list(cache_folder().rglob("unlisted*"))
    written = {key for key in bucket.keys("run/") if "events.out" not in key and "lease" not in key}
    files = {path.relative_to(local.path).as_posix() for path in local.path.rglob("*") if path.is_file()}
    local = "scratch/lock", "scratch/report.json"
    assert written == {name for name in files if "events.out" not in name and not name.endswith(local)}
    assert len(bucket.keys("run/")) - len(written) == 1 + sum("events.out" in name for name in files) > 1

    new_machine()
    assert "Name the folder of one" in say("compare", bucket / "run", "--reference", "mean", status=2)
    assert f"{bucket / 'run'}/report/report.html" in say("report", bucket / "run")
    assert [key for key in bucket.keys() if leaks(bucket.get(key), tmp_path)] == []  # noqa: SIM118


DRIVER = """
import sys, time
from cvrunner.core.buckets import lease
from cvrunner.models import training
from cvrunner.runs.scratch import Scratch
from tests.studies import run_tiny

lease.LEASE_SECONDS, save, keys = 3.0, Scratch.save_checkpoint, set()

def stall_in_the_third_fit(self, key, checkpoint):
    save(self, key, checkpoint)
    keys.add(key)
    if len(keys) == 3:
        print("stalled", flush=True)
        time.sleep(600)

Scratch.save_checkpoint = stall_in_the_third_fit
training.WORK_PER_CHECKPOINT = 0
run_tiny(*sys.argv[1:])
"""


@pytest.mark.usefixtures("short_lease")
def test_a_second_driver_is_refused_and_carries_on_once_the_first_machine_is_gone(
    bucket, cohort, original, new_machine, say, tmp_path
):
    data, run, first_cache = bucket.put_folder("images", cohort), bucket / "run", cache_folder()
    driver = start_python("-c", DRIVER, data, run)
    try:
        assert "stalled\n" in iter(driver.stdout.readline, "")
        new_machine()
        assert say("status", run).startswith("running")
        with pytest.raises(InputError, match=f"Another command is working in {run}"):
            run_tiny(data, run)
    finally:
        driver.kill()
        driver.wait()
    shutil.rmtree(first_cache)
    assert len(bucket.keys("run/scratch/")) == len(bucket.keys("run/scratch/checkpoints/")) == 2

    epochs = []
    resumed = run_tiny(data, run, progress=Transcript(lambda task: epochs.append((task.title, task.epoch))))
    assert "4 fits to do, 2 reused." in resumed.lines
    assert len({title for title, epoch in epochs if epoch == 1}) == 3  # one went on from its checkpoint
    assert patients_csv(bucket.get_folder("run", tmp_path / "copy")) == patients_csv(original)
    assert bucket.keys("run/scratch/") == []


def test_a_run_outlasts_a_server_that_comes_back(bucket, server, cohort, original, tmp_path, caplog):
    def outage():
        server.kill()
        restart.start()

    restart = Timer(3, server.start)
    run_tiny(cohort, bucket / "run", progress=after_fits(2, outage))
    restart.join()
    assert "Trying again" in caplog.text
    assert patients_csv(bucket.get_folder("run", tmp_path / "copy")) == patients_csv(original)


@pytest.mark.usefixtures("short_lease")
def test_a_run_whose_server_stays_away_says_so_and_keeps_its_fits(
    bucket, server, cohort, original, new_machine, say, tmp_path, monkeypatch
):
    monkeypatch.setattr(lease, "OUTAGE_SECONDS", 1)
    with pytest.raises(RunError, match=f"Cannot .* {bucket / 'run'}.* Repeat the command"):
        run_tiny(cohort, bucket / "run", progress=after_fits(2, server.kill))
    assert "Repeat the command when the server answers" in say("status", bucket / "run", status=1)
    server.start()
    wait_until(lambda: say("status", bucket / "run").startswith("dead"))
    new_machine()
    assert "4 fits to do, 2 reused." in run_tiny(cohort, bucket / "run").lines
    assert patients_csv(bucket.get_folder("run", tmp_path / "copy")) == patients_csv(original)


@pytest.mark.usefixtures("anonymous", "short_lease")
def test_a_denied_write_is_named_before_any_work_and_in_mid_run(bucket, cohort, say, tmp_path):
    reading, run = ("GetObject", "ListBucket"), bucket / "run"
    command = "cv", "--config", settings_file(tmp_path), "--data", bucket.put_folder("images", cohort), "--out", run
    assert "Check your credentials" in say(*command, status=1)
    bucket.let_anyone(*reading)
    assert f"Cannot write {run}/.cvrunner-lease/1: Access Denied" in say(*command, status=2)
    assert bucket.keys("run/") == []

    bucket.let_anyone(*reading, "PutObject", "DeleteObject")
    with pytest.raises(RunError, match=f"Cannot write {run}.*Access Denied"):
        run_tiny(cohort, run, progress=after_fits(1, lambda: bucket.let_anyone(*reading)))
    wait_until(lambda: say("status", run).startswith("dead"))  # which needs no right to write
    bucket.let_anyone(*reading, "PutObject", "DeleteObject")
    assert "5 fits to do, 1 reused." in say(*command)


def test_a_wrong_place_is_refused_and_left_alone(bucket, cohort, say, tmp_path):
    study = "cv", "--config", settings_file(tmp_path), "--data"
    bucket.put("mine/report/thesis.docx", b"mine")
    refusals = {
        (cohort, "--out", bucket / "mine"): f"{bucket / 'mine'} is not a run folder, but holds report/thesis.docx",
        (cohort, "--out", "s3://no-such-bucket/run"): "there is no such bucket",
        (bucket / "typo", "--out", tmp_path / "run"): f"there is no folder or table {bucket / 'typo'}",
        (bucket / "mine", "--out", bucket / "mine/run"): "lies inside the data folder",
    }
    for flags, message in refusals.items():
        assert message in say(*study, *flags, status=2)
    assert bucket.keys() == ["mine/report/thesis.docx"]


def test_slides_in_a_bucket_give_the_features_of_local_ones(bucket, new_machine, say, tmp_path):
    slides = tmp_path / "slides"
    write_slide(slides / "a.svs", section())
    write_slide(slides / "unlisted.svs", section(seed=2))
    write_dicom_slide(slides / "b", section(seed=1))
    (slides / "slides.csv").write_text("slide_id\na\nb\n")
    say("embed", "--data", slides / "slides.csv", "--out", tmp_path / "local", *EMBED)
    bucket.put_folder("slides", slides)
    command = "embed", "--data", bucket / "slides/slides.csv", "--out", bucket / "features", *EMBED
    assert f"are in {bucket / 'features'}" in say(*command)
    assert not list(cache_folder().rglob("unlisted*"))
    copy = bucket.get_folder("features", tmp_path / "copy")
    for name in ("h5_files/a.h5", "h5_files/b.h5"):
        with h5py.File(copy / name) as remote, h5py.File(tmp_path / "local" / name) as local:
            np.testing.assert_array_equal(remote["features"], local["features"])
    assert [key for key in bucket.keys("features/") if "scratch" in key or "lock" in key] == []
    assert [key for key in bucket.keys() if leaks(bucket.get(key), tmp_path)] == []  # noqa: SIM118

    new_machine()
    assert slide_of(copy / "h5_files/a.h5").read_bytes() == (slides / "a.svs").read_bytes()
    assert slide_of(copy / "h5_files/a.h5") == location(bucket / "slides/a.svs")
    bucket.delete("features/h5_files/b.h5")
    assert "1 slide to embed with test_resnet, 1 reused" in say(*command)
