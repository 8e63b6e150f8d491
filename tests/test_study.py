"""Whole runs on a real local Ray."""

import errno
import ipaddress
import os
import shutil
import signal

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from cvrunner import splits
from cvrunner.cohort.breakhis import read_breakhis
from cvrunner.errors import InputError, RunError
from cvrunner.report.results import reduce_run
from cvrunner.report.stored import read_run
from cvrunner.run_folder import RunFolder
from cvrunner.store import Store
from tests.runs import Transcript, copy_with_other_patients, fit_facts, invoke, patients_csv, read_table, run_tiny

pytestmark = pytest.mark.usefixtures("local_ray")

LEARNED = ["mean", "hierarchical", "platt", "attention", "attention_anchored"]


@pytest.fixture(scope="module")
def original(cohort, tmp_path_factory, local_ray):
    out = tmp_path_factory.mktemp("original")
    run_tiny(cohort, out)
    return out


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_the_private_ray_listens_on_loopback_alone(original):
    sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections("inet")]
    addresses = [ipaddress.ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end]
    assert any(each.status == "LISTEN" for each in sockets)
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    head = next(child for child in psutil.Process().children() if child.name() == "gcs_server")
    assert head.environ()["http_proxy"] == "http://127.0.0.1:9"


def test_one_fit_at_a_time_gives_the_same_patients(cohort, original, tmp_path):
    run_tiny(cohort, tmp_path, max_concurrent_fits=1)
    assert patients_csv(tmp_path) == patients_csv(original)
    spans = sorted((fit["started"], fit["ended"]) for fit in fit_facts(tmp_path).values())
    assert (np.diff(np.ravel(spans)) > 0).all()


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
    assert len(run_tiny(cohort, finished, **change).worked("fit")) == new_fits
    assert [path.read_bytes() for path in finished.rglob("report.html")] == [b"the earlier report"]
    assert not (finished / "report").exists()
    back = run_tiny(cohort, finished)
    assert back.worked("fit") == back.worked("fold") == []
    assert patients_csv(finished) == patients_csv(original)


def test_weights_stay_for_the_first_repeat_and_scratch_is_emptied(cohort, finished):
    run_tiny(cohort, finished, repeats=2)
    folder = RunFolder(finished)
    for fold in folder.record()["folds"]:
        assert {folder.has_weights(member["test_resnet"]) for member in fold["fits"]} == {fold["repeat"] == 0}
    assert [path.name for path in folder.scratch.rglob("*") if path.is_file()] == ["lock"]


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


@pytest.mark.parametrize("frozen", [False, True])
def test_held_out_pixels_and_labels_change_nothing_that_their_fold_fits(cohort, tmp_path, monkeypatch, frozen):
    folds = splits.cross_validation(read_breakhis(cohort).patients, ("0", "1"), 3, 1, 2, 0).query("fold < 2")
    held_out = set(folds.query("fold == 0 and role == 'test'")["patient"])
    monkeypatch.setattr(splits, "cross_validation", lambda *_: folds)
    copy_with_other_patients(cohort, held_out, tmp_path / "data")

    def fitted(data, out):
        two = {"backbones": ["test_resnet", "test_convnext"], "select": "validation"}
        run_tiny(data, out, frozen=frozen, methods=[*LEARNED, "stack"], **two)
        folder = RunFolder(out)
        for fold in folder.record()["folds"]:
            yield (
                [folder.weights(key) for member in fold["fits"] for key in member.values()],
                folder.fold_facts(fold["name"]) | {"logits": None},
                (folder.fold(fold["name"]) / "aggregators.safetensors").read_bytes(),
            )

    before, after = list(fitted(cohort, tmp_path / "a")), list(fitted(tmp_path / "data", tmp_path / "b"))
    assert before[0] == after[0]
    # The other fold trains on those patients, so there the change must show.
    assert all(old != new for old, new in zip(before[1], after[1], strict=True))


def test_distinct_patients_with_random_labels_score_at_chance(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for patient, label in enumerate(random.permutation(80) % 2):
        look = random.integers(30, 226, (3, 3, 3)).repeat(12, 0).repeat(12, 1)
        for image in range(3):
            picture = Image.fromarray((look + random.integers(-9, 10, look.shape)).astype(np.uint8))
            picture.save(tmp_path / f"data/SOB_{'BM'[label]}_A-00-{patient}-40-{image}.png")
    run_tiny(tmp_path / "data", tmp_path / "run", frozen=True, probe_c=100, backbones=["resnet18"], methods=LEARNED)

    results = reduce_run(read_run(RunFolder(tmp_path / "run")))
    assert results.metrics.query("metric == 'auroc'")["estimate"].between(0.3, 0.7).all()
    assert any("no better than a constant prediction" in warning for warning in results.warnings)
    # A leak would show: the members know their own training patients by heart.
    stored = results.run.stored
    key = stored.record["folds"][0]["fits"][0]["resnet18"]
    seen = stored.images["patient"].isin(stored.splits.query("fold == 0 and inner == 0 and role == 'train'")["patient"])
    logits = RunFolder(tmp_path / "run").logits(key, stored.images["pixel_hash"])
    assert roc_auc_score(stored.images["label"][seen], logits[seen]) > 0.99


def test_runs_that_share_a_cache_embed_once(cohort, tmp_path):
    first, second = (run_tiny(cohort, tmp_path / name, frozen=True, cache=tmp_path / "cache") for name in "ab")
    assert (len(first.worked("embedding")), second.worked("embedding")) == (1, [])
    assert patients_csv(tmp_path / "a") == patients_csv(tmp_path / "b")


def test_a_plan_that_would_not_repay_compiling_is_not_compiled(cohort, original, tmp_path):
    assert "Timing a few steps of test_resnet." in run_tiny(cohort, tmp_path, compile="auto").lines
    assert {fit["compiled"] for fit in fit_facts(tmp_path).values()} == {False}
    assert patients_csv(tmp_path) == patients_csv(original)


def test_the_longest_fits_start_first(cohort, tmp_path):
    run_tiny(cohort, tmp_path, "fixed-split", backbones=["test_resnet", "resnet18"], max_concurrent_fits=1, epochs=1)
    order = sorted(fit_facts(tmp_path).values(), key=lambda fit: fit["started"])
    assert [fit["backbone"] for fit in order] == ["resnet18", "test_resnet"]


def test_without_early_stopping_two_folds_share_a_member(cohort, tmp_path):
    assert len(run_tiny(cohort, tmp_path, schedule="cosine").worked("fit")) == 3


def test_a_failing_fit_stops_no_other_and_no_result_is_reported(cohort, tmp_path):
    import timm
    from safetensors.torch import save_file

    state = timm.create_model("test_resnet").state_dict()
    state["bn1.weight"][0] = float("nan")
    save_file(state, tmp_path / "broken.safetensors")
    backbones = ["--backbone", "test_resnet", "--backbone", f"test_resnet={tmp_path}/broken.safetensors"]
    flags = ["--no-pretrained", "--image-size", 32, "--epochs", 1, "--out", tmp_path / "run"]
    result = invoke("fixed-split", "--data", cohort, *backbones, *flags)

    assert result.exit_code == 1
    assert "test_resnet=broken repeat 0 member 0.0: The training loss of epoch 1 is not finite" in result.stderr
    assert [fit["backbone"] for fit in fit_facts(tmp_path / "run").values()] == ["test_resnet"]
    assert not (tmp_path / "run/report").exists()
    assert "is not complete" in invoke("report", tmp_path / "run").stderr
    assert "failed: test_resnet=broken" in invoke("status", tmp_path / "run").output


def test_lost_workers_are_retried_a_bounded_number_of_times(cohort, tmp_path):
    def kill_at_first_epoch(task):
        if task.kind == "fit" and task.state == "running" and task.epoch == 1:
            for child in psutil.Process().children(recursive=True):
                if child.status() != "zombie" and child.cmdline()[0].strip() == f"ray::{progress.worked('fit')[0]}":
                    child.send_signal(signal.SIGKILL)
            task.epoch = 0

    progress = Transcript(kill_at_first_epoch)
    with pytest.raises(RunError, match="gave up after 2 attempts: its worker or node was lost"):
        run_tiny(cohort, tmp_path, "fixed-split", progress, retries=1, epochs=10_000, schedule="cosine")


def test_a_full_disk_loses_no_finished_fit(cohort, original, tmp_path, monkeypatch):
    write, folder = Store.write, RunFolder(tmp_path)

    def full_at_the_second_fit(store, name, content):
        if len(list(tmp_path.glob("fits/*/seal.json"))) == 1 and any(folder.inputs.path().glob("reserve*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, name, content)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"disk .* is full"):
        patch.setattr(Store, "write", full_at_the_second_fit)
        run_tiny(cohort, tmp_path)
    assert len(run_tiny(cohort, tmp_path).worked("fit")) == 4
    assert patients_csv(tmp_path) == patients_csv(original)


def test_a_declaration_made_after_results_is_marked(cohort, finished, tmp_path):
    declared = {"primary_comparisons": [{"method": "platt", "reference": "mean"}]}
    for out, late in ((finished, True), (tmp_path / "new", False), (tmp_path / "new", False)):
        run_tiny(cohort, out, frozen=True, **declared)
        results = reduce_run(read_run(RunFolder(out)))
        assert any("declared after" in warning for warning in results.warnings) == late
        assert results.brier["family"].tolist() == ["primary"]


def test_frozen_resnet50_learns_from_real_tissue(real_data, tmp_path):
    flags = ["--frozen", "--backbone", "resnet50.a1_in1k", "--repeats", 1, "--out", tmp_path]
    result = invoke("cv", "--data", real_data / "breakhis-sample", *flags)
    assert result.exit_code == 0, result.output
    assert "fits 10/10 done; folds 5/5 done" in result.output

    patients = read_table(tmp_path / "report/patients.csv").query("method == 'mean'")
    auroc = (
        read_table(tmp_path / "report/metrics.csv").query("method == 'mean' and metric == 'auroc'")["estimate"].item()
    )
    assert (len(patients), patients["group"].nunique()) == (56, 46)
    assert auroc == pytest.approx(roc_auc_score(patients["label"], patients["probability"]))
    assert auroc > 0.8
    assert pd.read_parquet(tmp_path / "images.parquet")["magnification"].value_counts()["100X"] == 204
