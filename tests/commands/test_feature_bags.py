"""Studies of feature files, from the table to `predict`."""

import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvrunner
from cvrunner.cluster.file_server import FileServer, RemoteNode
from cvrunner.cluster.resources import Request
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.core.progress import Progress
from cvrunner.engine.resources.machines import Machines
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.bags import as_clam, as_npy, as_stamp, as_trident, planted_bags, run_bags, write_cohort
from tests.studies import fit_facts, invoke, patients_csv, scratch_files

pytestmark = pytest.mark.slow

LABELS = np.arange(40) // 2 % 2
BAGS = planted_bags(LABELS, sizes=(5, 20), share=0.2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """20 patients of two slides each, by two extractors, and a fixed split of them under `run`."""
    root = tmp_path_factory.mktemp("bags")
    reading = write_cohort(root, LABELS, BAGS, as_clam, slides_each=2)
    write_cohort(root, LABELS, [bag[:, :8] for bag in BAGS], as_stamp, slides_each=2, folder="virchow")
    arms = [
        {"name": "uni", "features": root / "uni", "epochs": 2, "max_bag_size": 8},
        {"name": "uni-mean", "features": root / "uni", "learner": "probe"},
        {"name": "virchow", "features": root / "virchow", "epochs": 2},
    ]
    run_bags(root / "run", "fixed-split", report=True, arms=arms, **reading)
    return SimpleNamespace(root=root, reading=reading, arms=arms, run=read_run(RunFolder(root / "run")))


def flags_of(reading):
    return [f"--{key.replace('_', '-')}={value}" for key, value in reading.items()]


def test_attention_finds_two_percent_of_the_instances_and_their_mean_does_not(tmp_path):
    labels = np.arange(90) % 2
    reading = write_cohort(tmp_path, labels, planted_bags(labels), as_npy)
    arms = [{"name": "mil"}, {"name": "mean", "learner": "probe"}]
    run_bags(tmp_path / "run", features=tmp_path / "uni", arms=arms, methods=["mean"], **reading)
    arms = read_run(RunFolder(tmp_path / "run")).patients("test").groupby("backbone")
    auroc = {arm: roc_auc_score(own["label"], own["probability"]) for arm, own in arms}
    assert auroc["mil"] > 0.9 > 0.7 > auroc["mean"]


def test_a_probe_is_a_regression_on_each_bags_mean(study):
    rows = study.run.images["image"].str.split(".").str[0].astype(int).to_numpy()
    means = np.array([bag.mean(axis=0, dtype=float) for bag in BAGS])[rows]
    train = study.run.images["patient"].isin(study.run.splits.query("role == 'train'")["patient"])
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced"))
    expected = model.fit(means[train], LABELS[rows][train]).decision_function(means)
    stored = study.run.image_predictions.query("backbone == 'uni-mean'")
    np.testing.assert_allclose(stored["logit"], expected[stored["image"]], atol=1e-3)
    assert scratch_files(study.root / "run") == ["lock", "report.json"]
    assert not (study.root / "run/examples").exists()


def test_another_folder_trains_only_its_own_arm_wherever_it_stands(study, tmp_path):
    first = run_bags(tmp_path, "fixed-split", arms=study.arms[2:], **study.reading)
    second = run_bags(tmp_path, "fixed-split", arms=study.arms, **study.reading)
    facts = fit_facts(tmp_path)
    assert [[facts[key]["backbone"] for key in each.worked("fit")] for each in (first, second)] == [
        ["virchow"],
        ["uni", "uni-mean"],
    ]
    assert patients_csv(tmp_path) == patients_csv(study.root / "run")
    again = run_bags(tmp_path, "fixed-split", arms=study.arms, **study.reading)
    assert not again.worked("fit") and not any("Copying" in line for line in again.lines)


def test_a_node_without_a_shared_disk_gets_each_file_once(study, tmp_path, monkeypatch):
    file_server = FileServer(tmp_path / "run/scratch/inputs")
    monkeypatch.setattr(
        "cvrunner.cluster.inline.Node",
        lambda *given: RemoteNode(*given, cache=tmp_path / "node", read=file_server.read),
    )
    run_bags(tmp_path / "run", "fixed-split", arms=study.arms, **study.reading)
    assert [len(facts["fetched"]) for facts in fit_facts(tmp_path / "run").values()] == [1, 1, 1]
    assert patients_csv(tmp_path / "run") == patients_csv(study.root / "run")


def test_small_fits_share_a_card_unless_the_user_says_otherwise():
    def request(gpus, **settings):
        executor = nullcontext(SimpleNamespace(nodes=lambda: [{"CPU": 16, "GPU": gpus}]))
        return Machines(load_config(**settings), 60, executor, Progress()).small_request()

    assert [request(2), request(0), request(2, gpus_per_fit=1, cpus_per_fit=2)] == [
        Request(1, 0.25),
        Request(1, 0),
        Request(2, 1),
    ]


def test_predict_reproduces_the_held_out_patients_and_refuses_what_it_would_misread(study, tmp_path):
    table, run = pd.read_csv(study.reading["data"]), study.root / "run"
    is_held_out = table["case_id"].isin(study.run.splits.query("role == 'test'")["patient"])
    moved = shutil.copytree(study.root / "uni/pt_files", tmp_path / "new")
    keys = ["backbone", "method", "patient"]
    got = cvrunner.predict(run, table[is_held_out], features=[f"uni={moved}"]).patients.set_index(keys).sort_index()
    expected = study.run.patients("test").set_index(keys).sort_index()
    pd.testing.assert_series_equal(got["probability"], expected["probability"], atol=1e-6)
    for rows, features, message in (
        (table[~is_held_out][:1].assign(case_id="renamed"), None, "by a bag of uni: renamed"),
        (table[is_held_out], moved, "Give each as ARM=DIR"),
        (table[is_held_out], [f"unii={moved}"], "not 'unii'"),
        (table[is_held_out], {"virchow": moved}, "have 16 features, but the arm virchow was trained on 8"),
    ):
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.predict(run, rows, features=features)


def test_one_message_names_every_bad_bag_of_every_folder(study, tmp_path):
    folder = shutil.copytree(study.root / "virchow", tmp_path / "f")
    (folder / "3.a1.h5").unlink()
    as_trident(folder, "4.a1", np.empty((0, 8)))
    as_trident(folder, "5.a1", np.full((2, 8), np.inf))
    as_trident(other := shutil.copytree(study.root / "uni/h5_files", tmp_path / "g"), "6.a1", np.ones((2, 7)))
    table = pd.read_csv(study.reading["data"]).replace("7.a1.svs", "8.a1")
    arms = [{"name": "f", "features": folder}, {"name": "g", "features": other}]
    with pytest.raises(cvrunner.InputError) as error:
        cvrunner.cross_validate(**study.reading | {"data": table}, out=tmp_path / "run", arms=arms, quiet=True)
    causes = ("no bag of 3.a1.svs", "4.a1.h5: the bag is empty", "5.a1.h5: values are not finite", "6.a1.h5: it has 7")
    assert [each for each in (*causes, "more than one row: 8.a1, 8.a1.svs") if each not in str(error.value)] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbones": "test_resnet"}, "in place of a backbone"),
        ({"learner": "finetune"}, "has features, but `learner: finetune` needs a backbone"),
        ({"arms": [{"name": "a", "features": "other"}]}, "--features changes nothing"),
        ({"features": "nowhere"}, "there is no folder nowhere"),
        ({"image_column": "case_id", "patient_column": "slide_id", "unit": "image"}, "listed more than once"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(study, tmp_path, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        run_bags(tmp_path, **study.reading | {"features": study.root / "uni"} | settings)


def test_the_audit_finds_identical_bags_and_sizes_that_tell_the_label(tmp_path):
    labels = np.arange(20) % 2
    bags = [np.random.default_rng(row).normal(size=(5 + 20 * label + row % 3, 4)) for row, label in enumerate(labels)]
    bags[2], bags[4], bags[6] = bags[0], np.zeros((5, 4)), np.zeros((5, 4))
    flags = [*flags_of(write_cohort(tmp_path, labels, bags)), "--features", tmp_path / "uni"]
    (tmp_path / "c.yaml").write_text("{figures: false, repeats: 1, folds: 3, inner_folds: 2}")
    result = invoke("audit", *flags, "--config", tmp_path / "c.yaml", "--out", tmp_path / "a")
    assert result.exit_code == 0, result.output
    assert pd.read_csv(tmp_path / "a/audit.csv").query("found")["check"].tolist() == [
        *("Identical bags", "Blank bags", "Bag size")
    ]
    pairs = pd.read_csv(tmp_path / "a/duplicates.csv")[["kind", "patient", "other_patient"]]
    assert pairs.to_numpy().tolist() == [["identical", "p00", "p02"], ["blank", "p04", "p06"]]


def test_a_dry_run_estimates_the_cost(study, tmp_path, monkeypatch):
    monkeypatch.setattr("cvrunner.models.profiling.LEAST_SECONDS", 0)
    flags = [*flags_of(study.reading), "--features", study.root / "uni", "--executor", "inline"]
    output = " ".join(invoke("cv", *flags, "--out", tmp_path, "--dry-run").output.split())
    assert all(part in output for part in ("40 bags", "fits of uni", "30 epochs", "Time: about", "working copies"))


def test_bags_with_columns_stand_beside_images_for_an_ordinal_outcome(cohort, tmp_path):
    images = read_cohort(cohort).images
    patient = pd.factorize(images["patient"])[0]
    table = images[["image", "patient"]].assign(label=patient % 3, age=40 + patient)
    for name, bag in zip(table["image"], planted_bags(table["label"], sizes=(3, 6)), strict=True):
        as_npy(tmp_path / "f", name.split("/")[-1].removesuffix(".png"), bag)
    table.to_csv(tmp_path / "t.csv", index=False)
    arms = [
        {"name": "bags", "features": tmp_path / "f", "epochs": 1, "columns": ["age"]},
        {"name": "net", "backbone": "test_resnet", "frozen": True, "pretrained": False, "image_size": 32},
    ]
    settings = {"outcome": "ordinal", "image_root": cohort, "methods": ["mean"]}
    run_bags(tmp_path / "run", "fixed-split", data=tmp_path / "t.csv", arms=arms, **settings)
    keys, stored = ["backbone", "patient"], read_run(RunFolder(tmp_path / "run")).patients("test")
    got = cvrunner.predict(tmp_path / "run", table[table["patient"].isin(stored["patient"])]).patients
    got, stored = (each.set_index(keys).sort_index().filter(like="probability") for each in (got, stored))
    assert got.shape == (2 * stored.index.levshape[1], 3)
    pd.testing.assert_frame_equal(got, stored, atol=1e-5)
