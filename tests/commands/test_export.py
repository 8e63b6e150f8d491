"""A final model: what it is, what its file holds, and how it is used."""

import io
import json
import pickletools
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from statsmodels.stats.proportion import proportion_confint

import cvrunner
from tests.bags import as_npy
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table, with_bags
from tests.studies import TINY, Quantile, fit_facts, invoke
from tests.users_models import Deep

pytestmark = pytest.mark.slow

BINARY = {"label_column": "high", "operating_point": {"sensitivity": 0.9}}
GRADES = {"label_column": "grade", "outcome": "ordinal"}
CLASSES = {"label_column": "grade", "outcome": "multiclass"}
PROBE, CLINICAL = {"name": "probe", "learner": "probe"}, {"name": "clinical", "columns": ["age", "sex", "marker"]}
MIL = {"name": "mil", "learner": "mil", "epochs": 2}
STORED = Path(__file__).parents[1] / "stored/model-1"


def labelled_table(patients=75, seed=0):
    """The site `a` has a third of the patients. A few ages are blank."""
    table = outcome_table(patients, seed)
    table = table.assign(high=1 * (table["size"] > 175), grade=pd.qcut(table["size"], 3, labels=False))
    return table.assign(site=np.where(table.index % 3, "b", "a"), age=table["age"].mask(table.index % 7 == 0))


def scores(patients):
    names = [name for name in patients if name.startswith(("probability", "risk", "predicted", "threshold"))]
    return patients.set_index("patient")[names].select_dtypes("number").sort_index()


@pytest.mark.parametrize(
    ("outcome", "arm"),
    [
        (BINARY, CLINICAL),
        (BINARY, PROBE | {"columns": ["age", "sex"], "search": {"trials": 2, "probe_c": [0.01, 1]}}),
        (GRADES, MIL | {"schedule": "plateau", "merge_bags": True}),
        (CLASSES, PROBE),
        (SURVIVAL, MIL),
        (CONTINUOUS, {"name": "own", "learner": Deep(), "epochs": 2}),
    ],
)
def test_the_model_is_the_fold_that_cross_validation_would_have_made(outcome, arm, tmp_path):
    """A run that holds the site `a` out scores it by the procedure, run once on the patients of `b`."""
    files = with_bags(labelled_table(), tmp_path, each=2)
    rows, features = pd.read_csv(files.pop("data")), files if "learner" in arm else {}
    settings = SMALL | outcome | {"arms": [arm | features]}
    both = cvrunner.cross_validate(rows, tmp_path / "both", leave_one_out="site", **settings)
    run = cvrunner.cross_validate(rows.query("site == 'b'"), tmp_path / "run", **settings)
    own = {"models": [Deep()], "quiet": True}
    model = cvrunner.export(run, tmp_path / "m.cvrunner", **own)
    shutil.rmtree(run.path)

    got = cvrunner.predict(model, rows.query("site == 'a'"), **features, **own).patients
    ((backbone, method),) = got.groupby(["backbone", "method"]).groups
    assert (backbone, method) == (arm["name"], "recalibrated" if features else "mean")
    expected = scores(both.patients.query("fold == 0 and method == @method"))
    shared = expected.columns.intersection(scores(got).columns)
    assert len(expected) == 25 and len(shared) >= len(expected.columns)
    pd.testing.assert_frame_equal(scores(got)[shared], expected[shared], rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A run in which every value of a patient can be recognised, and its model."""
    root, table = tmp_path_factory.mktemp("secretfolder"), labelled_table(45)
    table = table.assign(
        patient="secretpatient" + table["patient"],
        group="secretgroup" + (table.index // 2).astype(str),
        family="secretfamily" + (table.index // 4).astype(str),
        age=np.random.default_rng(0).uniform(40, 90, len(table)).round(9),
        sex=table["sex"].mask(table.index == 3, "secretsex"),
        remark="secretremark" + table.index.astype(str),
    )
    rows = pd.read_csv(with_bags(table, root)["data"], dtype=str)
    for name in rows["image"]:
        (root / f"bags/{name}.npy").rename(root / f"bags/secret{name}.npy")
    rows = rows.assign(image="secret" + rows["image"], high=rows["high"].mask(rows.index == 44))
    rows.to_csv(root / "secrettable.csv", index=False)
    combined = PROBE | {"columns": ["age", "sex"], "features": root / "bags"}
    settings = {"where": {"patient": rows["patient"].tolist()[1:]}, "blank_labels": "exclude", "group_by": "family"}
    settings |= {"characteristics": ["remark", "sex"], "arms": [combined, CLINICAL]}
    settings |= {"operating_point": ["sensitivity=0.9", "youden"], "label_column": "high"}
    run = cvrunner.cross_validate(root / "secrettable.csv", root / "run", **SMALL | settings)
    return run, cvrunner.export(run, root / "m.cvrunner", arms=["probe", "clinical"], quiet=True), rows


def numbers_in(value):
    if isinstance(value, dict | list):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in numbers_in(part)]
    return [value] if isinstance(value, float) else []


def test_the_file_holds_nothing_of_a_patient_and_no_pickle(planted):
    run, model, rows = planted
    content, stored = model.read_bytes(), b"".join(path.read_bytes() for path in run.path.rglob("*.json"))
    assert b"secretpatient" in stored and b"secretfolder" in stored and b"secretsex" in stored  # the search can fail
    assert b"secret" not in content.lower()
    assert not any(each.encode() in content for each in run.images["bag_hash:probe"])

    archive = zipfile.ZipFile(io.BytesIO(content))
    assert {each.compress_type for each in archive.infolist()} == {zipfile.ZIP_STORED}
    numbers = numbers_in(json.loads(archive.read("model.json")))
    for name in set(archive.namelist()) - {"model.json", "model_card.txt"}:
        numbers += [each for array in safetensors.numpy.load(archive.read(name)).values() for each in array.ravel()]
        with pytest.raises(ValueError, match=r"opcode|pickle|bytes|decode|literal|newline"):
            list(pickletools.genops(archive.read(name)))
    private = [*rows["age"].astype(float), *(v for path in model.parent.glob("bags/*") for v in np.load(path).ravel())]
    assert not set(np.float32(numbers)) & set(np.float32(private))
    medians = [
        fold["columns"]["clinical"] for fold in map(json.loads, map(Path.read_text, run.path.glob("folds/*/fold.json")))
    ]
    assert any(member["medians"]["age"] in private for members in medians for member in members)


def test_the_card_gives_the_runs_results_and_the_locked_threshold(planted):
    run, model, rows = planted
    card = " ".join(invoke("status", model).output.split())
    auroc = run.metrics.query("backbone == 'probe' and method == 'recalibrated' and metric == 'auroc_per_fold'").iloc[0]
    assert f"AUROC per fold {auroc['estimate']:.2f} ({auroc['low']:.2f} to {auroc['high']:.2f}" in card
    new = cvrunner.predict(model, rows[:1], methods="clinical/mean", quiet=True).patients
    assert f"clinical/mean has a locked threshold of {new['threshold'].item():.3f}" in card
    positives = run.patients.query("label == 1")["group"].nunique()
    least = proportion_confint(np.ceil(0.9 * positives), positives, 0.1, "beta")[0]
    assert f"such thresholds reaches less than {100 * least:.0f} %" in card
    assert "took bags of vectors of 8 features" in card and "It knows these values of sex: f, m." in card


def test_a_second_export_trains_nothing_and_gives_the_same_bytes(planted, tmp_path):
    run, model, _ = planted
    before = fit_facts(run.path)
    result = invoke("export", run.path, "--arm", "probe", "--arm", "clinical", "--out", tmp_path / "again.cvrunner")
    assert "0 fits to do, 2 reused" in result.output, result.output
    assert fit_facts(run.path) == before
    assert (tmp_path / "again.cvrunner").read_bytes() == model.read_bytes()
    pd.testing.assert_frame_equal(cvrunner.load_run(run).metrics, run.metrics)


def test_a_bag_that_it_trained_on_is_recognised_only_with_hashes(planted, tmp_path):
    run, model, rows = planted
    renamed, given = rows[1:3].assign(patient=["x", "y"]), {"features": model.parent / "bags", "quiet": True}
    with pytest.raises(cvrunner.InputError, match="by a bag of probe: x, y"):
        cvrunner.predict(model, renamed, **given)
    plain = cvrunner.export(run, tmp_path / "plain.cvrunner", hashes=False, quiet=True)
    assert len(cvrunner.predict(plain, renamed, **given).patients) == 2
    assert "cannot recognise its patients" in " ".join(invoke("status", plain).output.split())
    with pytest.raises(cvrunner.InputError, match="features for probe with --features"):
        cvrunner.predict(model, renamed)


def test_only_what_the_named_method_reads_is_asked_for(planted, tmp_path):
    run, _, rows = planted
    new = rows[:1].assign(patient="new", group="new")
    as_npy(tmp_path, "other", np.ones((3, 8), np.float32))
    whole = cvrunner.predict(run, new.assign(image="other"), features=tmp_path, where={}, quiet=True).patients
    for method, table, given in (
        ("clinical/mean", new[["patient", "age", "sex", "marker"]], {}),
        ("probe/mean", new[["patient", "age", "sex"]].assign(image="other"), {"features": tmp_path}),
    ):
        got = cvrunner.predict(run, table, methods=method, where={}, quiet=True, **given).patients
        expected = whole[whole["backbone"] + "/" + whole["method"] == method]
        assert got["probability"].tolist() == pytest.approx(expected["probability"].tolist())


def test_other_features_than_the_runs_and_a_users_file_are_refused(planted, tmp_path):
    run, model, _ = planted
    moved = shutil.copytree(model.parent / "bags", tmp_path / "bags")
    as_npy(moved, "secretslide5", np.arange(24, dtype=np.float32).reshape(3, 8))
    with pytest.raises(cvrunner.InputError, match="not those that the run trained on: secretslide5"):
        cvrunner.export(run, tmp_path / "m.cvrunner", features=moved, quiet=True)
    (mine := tmp_path / "mine.cvrunner").write_text("mine")
    for out, given, message in (
        (mine, {}, "would overwrite"),
        (tmp_path / "m.zip", {}, r"must name a \.cvrunner file"),
        (tmp_path / "m.cvrunner", {"arms": "prob"}, "Did you mean 'probe'"),
        (tmp_path / "m.cvrunner", {"epochs": 3}, "does not take epochs"),
        (tmp_path / "m.cvrunner", {"arms": "clinical", "onnx": True}, "one arm that reads images or bags"),
    ):
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.export(run, out, quiet=True, **given)
    assert mine.read_text() == "mine" and not (tmp_path / "m.cvrunner").exists()


def test_a_damaged_or_newer_file_is_named(planted, tmp_path):
    _, model, rows = planted
    content, path = model.read_bytes(), tmp_path / "m.cvrunner"
    with zipfile.ZipFile(newer := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", json.dumps({"format_version": 99}))
    flipped = content.replace(b'"slopes":[[', b'"slopes":[ ', 1)
    for damaged, message in ((content[:-99], "damaged"), (flipped, "damaged"), (newer.getvalue(), "newer cvrunner")):
        path.write_bytes(damaged)
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.predict(path, rows)


def test_a_model_of_the_first_format_still_predicts_the_same():
    got = cvrunner.predict(STORED / "model.cvrunner", STORED / "new.csv", features=STORED / "bags", quiet=True)
    expected = pd.read_csv(STORED / "predictions.csv")
    pd.testing.assert_frame_equal(scores(got.patients), scores(expected), atol=1e-6)
    assert got.patients["decision"].tolist() == expected["decision"].tolist()


@pytest.mark.parametrize("settings", [{}, {"frozen": True, "keep_weights": "none"}])
def test_images_of_a_fixed_split_are_exported_after_they_moved(cohort, settings, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    settings = (
        TINY | settings | {"backbones": ["test_resnet", "test_convnext"], "methods": ["attention"], "quiet": True}
    )
    run = cvrunner.fixed_split(data, tmp_path / "run", rules=[Quantile()], **settings)
    moved, wanted = data.rename(tmp_path / "moved"), {"methods": ["attention", "quantile"], "rules": [Quantile()]}
    shutil.rmtree(run.path / "scratch/embeddings", ignore_errors=True)
    with pytest.raises(cvrunner.InputError, match="name their folder with --image-root"):
        cvrunner.export(run, tmp_path / "m.cvrunner", **wanted)
    before = set(fit_facts(run.path))
    model = cvrunner.export(run, tmp_path / "m.cvrunner", image_root=moved, **wanted)
    assert len(set(fit_facts(run.path)) - before) == 2
    content = model.read_bytes()
    assert not any(each.encode() in content for name in ("patient", "pixel_hash") for each in run.images[name])
    assert str(tmp_path).encode() not in content and b"JFIF" not in content
    scored = cvrunner.predict(model, moved, allow_seen=True, rules=[Quantile()])
    assert scored.patients["seen"].all() and len(scored.patients) == 2 * 15
    np.testing.assert_allclose(scored.images.groupby("patient")["attention"].sum(), 1)


def test_a_joint_arm_is_trained_on_every_target_and_exports_one(tmp_path):
    table = labelled_table()
    files = with_bags(table.assign(high=table["high"].mask(table.index < 15)), tmp_path)
    targets = ["high", CONTINUOUS | {"name": "size"}]
    run = cvrunner.cross_validate(out=tmp_path / "run", targets=targets, joint=True, epochs=10, **SMALL | files)
    weights = set(run.path.rglob("weights.safetensors"))
    model = cvrunner.export(run["high"], tmp_path / "m.cvrunner", quiet=True)
    assert len(set(run.path.rglob("weights.safetensors")) - weights) == 2
    assert [
        each["first_output"] for each in json.loads(zipfile.ZipFile(model).read("model.json"))["outputs"].values()
    ] == [0, 0]
    of_size = cvrunner.export(run["size"], tmp_path / "size.cvrunner", quiet=True)
    new = with_bags(labelled_table(seed=1).assign(marker=lambda rows: rows["marker"] + 1e-3), tmp_path / "new")
    for each, metric, least in ((model, "auroc", 0.8), (of_size, "r2", 0.4)):
        metrics = cvrunner.predict(each, new["data"], features=new["features"], quiet=True).metrics
        assert metrics.set_index("metric").loc[metric, "estimate"] > least
    for each in (model, run["high"]):  # 15 patients trained it under the other target alone
        seen = cvrunner.predict(each, files["data"], features=files["features"], allow_seen=True, quiet=True).patients
        assert seen["seen"].all() and seen["patient"].nunique() == len(table)
