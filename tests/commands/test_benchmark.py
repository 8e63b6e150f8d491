"""Several targets in one command."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.models.probe import Probe
from cvrunner.plan.benchmark import target_configs
from cvrunner.report.figures.training import training_curves
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.targets.binary import Binary
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.joint import JointTarget
from tests.bags import as_npy
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table, with_bags
from tests.studies import TINY, invoke, read_table

PROBE, COLUMNS = {"name": "probe", "learner": "probe"}, {"name": "age", "columns": "age"}
NORTH = SURVIVAL | {"name": "north / west", "where": {"Site": ["North", "west"]}}


def table_of(patients=90):
    table = outcome_table(patients)
    table["high"] = np.where(table["marker"] > 0.3, "Yes", "no")
    table["grade"] = pd.qcut(table["size"], 3, labels=False).astype(str).mask(table.index % 10 == 0, "")
    return table


def fits_of(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("targets/*/fits/*/fit.json")}


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    return with_bags(table_of(), tmp_path_factory.mktemp("bags"), each=2) | SMALL


@pytest.fixture(scope="module")
def benchmark(bags, tmp_path_factory):
    targets = ["high", "dead", {"label_column": "grade", "outcome": "ordinal"}, NORTH, CONTINUOUS, "<b>absent"]
    arms = [PROBE, COLUMNS, {"name": "joint", "joint": True, "epochs": 8, "schedule": "plateau"}]
    settings = bags | {"targets": targets, "arms": arms, "report": True, "refits": True}
    return cvrunner.cross_validate(out=tmp_path_factory.mktemp("benchmark"), **settings), settings


@pytest.mark.slow
def test_targets_share_their_folds_and_keep_their_own_patients(benchmark):
    run, patients = benchmark[0], benchmark[0].patients
    assert (patients.groupby("patient")["fold"].nunique() == 1).all()
    counts = {"high": 90, "dead": 90, "grade": 81, "north / west": 60, "size": 90}
    assert patients.groupby("target")["patient"].nunique().to_dict() == counts
    stacked = read_table(run.path / "report/patients.csv")
    assert stacked[["target", "patient"]].to_numpy().tolist() == patients[["target", "patient"]].to_numpy().tolist()
    assert stacked["probability"].to_numpy() == pytest.approx(patients["probability"].to_numpy(), nan_ok=True)
    assert list(run.path.rglob("splits.csv")) == [run.path / "splits.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "own"), [("high", {"label_column": "high"}), ("north / west", NORTH)])
def test_a_target_has_the_results_of_a_run_of_its_own_on_the_same_splits(benchmark, bags, tmp_path, name, own):
    run, own = benchmark[0], {key: value for key, value in own.items() if key != "name"}
    settings = bags | own | {"arms": [PROBE, COLUMNS], "methods": ["mean", "recalibrated"], "refits": True}
    alone = cvrunner.cross_validate(out=tmp_path, splits=run.path / "splits.csv", **settings)
    shared = run[name].patients.query("backbone != 'joint' and backbone != 'pair'").reset_index(drop=True)
    pd.testing.assert_frame_equal(shared, alone.patients, atol=2e-3)
    errors = [each.comparisons.query("backbone == 'age'").iloc[0] for each in (run[name], alone)]
    assert errors[0]["test"] == "group jackknife"
    assert errors[0]["standard_error"] == pytest.approx(errors[1]["standard_error"], rel=0.02)


@pytest.mark.slow
def test_the_first_page_ranks_the_arms_and_links_each_target(benchmark):
    run, page = benchmark[0], benchmark[0].report.read_text()
    assert run.leaderboard["backbone"].iloc[-1] == "age" and run.leaderboard["tied_with_best"].tolist()[-1] is False
    assert run.skill.query("backbone == 'joint' and target in ('high', 'size', 'grade')")["skill"].min() > 0.2
    links = [part.partition('"')[0] for part in page.split('href="')[1:]]
    assert len(links) == 5 and all((run.report.parent / link).exists() for link in links)
    assert list(run.refused) == ["<b>absent"] and "It lacks <b>absent" in run.warnings[0]
    assert "&lt;b&gt;absent" in page and "slides.csv" not in page
    pd.testing.assert_frame_equal(cvrunner.load_run(run).leaderboard, run.leaderboard)
    assert training_curves(analyse_run(read_run(RunFolder(run["high"].path)))).figure.axes
    assert invoke("status", run.path).output.startswith("complete")


@pytest.mark.slow
def test_a_joint_network_is_stored_once_and_predicts_each_target(bags, tmp_path):
    targets = [CONTINUOUS, {"label_column": "grade", "outcome": "multiclass"}, NORTH]
    run = cvrunner.fixed_split(out=tmp_path / "run", targets=targets, joint=True, epochs=2, **bags)
    assert len(list(run.path.rglob("weights.safetensors"))) == 1
    for name, column in zip(run.targets, ["predicted", "probability_1", "risk"], strict=True):
        scored = cvrunner.predict(run[name], bags["data"], allow_seen=True, quiet=True).patients
        assert set(scored.query("not seen")["patient"]) <= set(run.patients["patient"])  # whoever lacks this label
        scored = scored.query("not seen").dropna(subset="time" if column == "risk" else "label")
        assert scored[column].to_numpy() == pytest.approx(run[name].patients[column].to_numpy(), rel=1e-4)
        assert (
            invoke(
                "explain", run[name].path, "--patient", scored["patient"].iloc[0], "--out", tmp_path / "maps"
            ).exit_code
            == 0
        )
    with pytest.raises(cvrunner.InputError, match=r"holds several targets\. Name the folder of one"):
        cvrunner.predict(run, bags["data"])


def test_a_blank_label_adds_nothing_to_the_joint_loss():
    joint, weights = JointTarget([Binary(), Continuous()]), np.array([[1, 0], [1, 1], [0, 1.0]])
    encoded = joint.training_targets(np.array([[1, 999], [0, 10], [1, 30.0]]), weights)
    logits = torch.ones((3, 2), requires_grad=True)
    sum(
        target.loss(*rest)
        for *rest, target in joint.heads(logits, torch.tensor(encoded).float(), torch.tensor(weights).float())
    ).backward()
    assert encoded[1:, 1].tolist() == [-1, 1]
    assert (logits.grad != 0).tolist() == [[True, False], [True, True], [False, False]]


@pytest.mark.slow
def test_a_new_target_or_arm_trains_only_what_is_new(bags, tmp_path):
    first = cvrunner.cross_validate(out=tmp_path, targets=[NORTH], arms=[PROBE], **bags)
    before, patients = fits_of(tmp_path), first.patients
    again = cvrunner.cross_validate(
        out=tmp_path, targets=["high", NORTH], arms=[PROBE, {"name": "mil", "epochs": 1}], **bags
    )
    assert before.items() < fits_of(tmp_path).items() and (len(before), len(fits_of(tmp_path))) == (3, 12)
    assert again[NORTH["name"]].patients.query("backbone == 'probe'")["risk"].tolist() == patients["risk"].tolist()


@pytest.mark.slow
def test_a_joint_network_is_trained_again_only_when_a_target_changes_or_lacks_it(bags, tmp_path):
    def trained(*targets):
        before = fits_of(tmp_path)
        cvrunner.fixed_split(out=tmp_path, targets=targets, joint=True, epochs=1, **bags)
        return len(fits_of(tmp_path).items() - before.items())

    assert [trained("high", "dead"), trained("high", "dead")] == [2, 0]
    shutil.rmtree(tmp_path / "targets/dead/fits")
    assert [trained("high", "dead"), trained("high", "dead", CONTINUOUS)] == [2, 3]


@pytest.mark.slow
def test_a_target_whose_fits_fail_stops_no_other(bags, tmp_path, monkeypatch):
    def fit(self, job, *others):
        raise np.linalg.LinAlgError("singular")

    settings = bags | {"targets": ["high", CONTINUOUS, "dead"], "arms": [PROBE], "report": True, "refits": True}
    with (
        monkeypatch.context() as patch,
        pytest.raises(cvrunner.RunError, match=r"(?s)1 target failed.*size: .*singular"),
    ):
        patch.setattr(Probe, "fit", fit)
        cvrunner.cross_validate(out=tmp_path, **settings)
    assert (
        cvrunner.load_run(tmp_path).targets
        == ["high", "dead"]
        == read_table(tmp_path / "report/skill.csv")["target"].tolist()
    )
    assert cvrunner.cross_validate(out=tmp_path, **settings).targets == ["high", "size", "dead"]


@pytest.mark.slow
def test_images_are_decoded_and_embedded_once_for_all_findings(cohort, tmp_path, monkeypatch):
    from cvrunner.inputs.images import dataset, decoding

    images, calls = read_cohort(cohort).images, []
    odd = pd.factorize(images["patient"])[0] % 2 == 1
    images["Findings"] = np.char.add(np.where(images["label"], "Mass", "No Finding"), np.where(odd, "|Effusion", ""))
    for module, name in ((dataset, "embed"), (decoding, "decode_all")):
        monkeypatch.setattr(
            module,
            name,
            partial(lambda real, *given: calls.append(real.__name__) or real(*given), getattr(module, name)),
        )
    images[["image", "patient", "Findings"]].to_csv(tmp_path / "table.csv", index=False)
    settings = TINY | {
        "image_root": cohort,
        "frozen": True,
        "targets": [{"label_column": "findings", "label_separator": "|"}],
    }
    (tmp_path / "config.yaml").write_text(json.dumps(settings | {"report": True}, default=str))
    flags = ["--config", tmp_path / "config.yaml", "--data", tmp_path / "table.csv", "--out", tmp_path / "run"]
    assert "There is one arm" in invoke("cv", *flags).output
    run = cvrunner.load_run(tmp_path / "run")
    assert calls == ["decode_all", "embed"] and run.targets == ["Effusion", "Mass", "No Finding"]
    assert len(list(run.path.glob("**/backbones/*"))) == 1
    assert {"Identical images", "Image size", "Technical traits"} <= {
        each.check for each in RunFolder(run["Mass"].path).record().audit
    }
    assert len(cvrunner.predict(run["Mass"], tmp_path / "table.csv", allow_seen=True, quiet=True).patients)
    assert "for each of 3 targets" in invoke("cv", *flags, "--dry-run").output
    assert invoke("report", run.path).exit_code == 0 and (run.path / "report/figures/heat_map.png").exists()


def test_a_pattern_finds_no_label_of_another_target(tmp_path):
    table = table_of()[["patient", "high", "dead", "age", "marker"]]
    run = cvrunner.fixed_split(table, tmp_path, targets=["High", "dead"], columns="*", **SMALL)
    assert RunFolder(run["dead"].path).record().arms["columns"].columns == ["age", "marker"]
    with pytest.raises(cvrunner.InputError, match="holds a benchmark of several targets"):
        cvrunner.fixed_split(table, tmp_path, label_column="dead", columns="age", **SMALL)


def test_a_target_whose_test_set_cannot_be_scored_stays_out_of_the_ranking(tmp_path):
    table = table_of().assign(role=np.resize(["train", "train", "validation", "test"], 90))
    table[["patient", "role"]].to_csv(tmp_path / "split.csv", index=False)
    table["lopsided"] = table["dead"].mask(table["role"] == "test", 0)
    settings = SMALL | {"splits": tmp_path / "split.csv", "targets": ["lopsided", "high"], "columns": "marker"}
    run = cvrunner.fixed_split(table, tmp_path / "run", **settings)
    assert "cannot be scored" in run.refused["lopsided"] and run.leaderboard["skill"].item() > 0.5


def test_no_merged_bag_holds_a_slide_that_its_target_left_out(bags, tmp_path):
    table = read_table(bags["data"]).assign(stain=["HE", "IHC"] * 90)
    targets = ["high", {"name": "on HE", "label_column": "high", "where": {"stain": "HE"}}]
    run = cvrunner.fixed_split(out=tmp_path, targets=targets, frozen=True, merge_bags=True, **bags | {"data": table})
    assert run.targets == ["high"] and "Run it by itself" in run.refused["on HE"]


def test_targets_inherit_the_keys_that_suit_them_and_expand_over_a_column(tmp_path):
    targets = [{"name": "os", "outcome": "survival", "for_each": "site"}, "high"]
    config = load_config(targets=targets, horizon=900, positive="yes", where={"sex": "F"})
    configs = target_configs(config, tmp_path, table_of())
    assert list(configs) == ["os-north", "os-south", "os-west", "high"]
    south, high = configs["os-south"], configs["high"]
    assert (south.where, south.horizon, south.positive) == ({"sex": ["F"], "site": ["south"]}, 900, [])
    assert (high.label_column, high.horizon, high.positive) == ("high", None, ["yes"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": ["high", "HIGH"]}, "Two targets have the same name"),
        ({"targets": [{"label_colum": "high"}]}, "Did you mean 'label_column'"),
        ({"targets": [{"name": "a", "horizon": 5}]}, "`horizon` goes with --outcome survival"),
        ({"targets": ["nothing", "size"]}, r"(?s)No target can be run.*nothing: .*size: "),
        ({"targets": [f"t{number}" for number in range(1001)]}, "at most 1000 items"),
        (
            {"targets": [{"label_column": "high", "for_each": "cite"}]},
            "no table has a column 'cite'. Did you mean 'site'",
        ),
        ({"targets": ["high"], "joint": True, "learning_curve": [0.5]}, "neither `search` nor `learning_curve`"),
        ({"label_column": "high", "joint": True}, "this study has none"),
        ({"label_column": "high", "where": {"site": "nort"}}, "Did you mean 'north'"),
        ({"label_column": "high", "where": {"sight": "north"}}, "there is no column 'sight'"),
    ],
)
def test_what_is_refused(bags, tmp_path, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        cvrunner.cross_validate(out=tmp_path / "run", **bags | settings)
    assert not (tmp_path / "run").exists()


def test_a_run_of_one_target_corrects_its_best_arm(tmp_path):
    arms = [{"name": name, "columns": name} for name in ("age", "sex", "site")]
    run = cvrunner.cross_validate(table_of(), tmp_path, label_column="dead", arms=arms, **SMALL | {"report": True})
    best, scores = read_table(tmp_path / "report/leaderboard.csv").iloc[0], run.metrics.query("metric == 'brier'")
    assert best["score"] == pytest.approx(scores["estimate"].min()) and best["corrected_score"] > best["score"]
    assert any(f"its Brier score is {best['corrected_score']:.3f} (" in line for line in run.summary)
    assert "target" not in read_table(tmp_path / "report/metrics.csv")
    with pytest.raises(cvrunner.InputError, match="holds a run of one target"):
        cvrunner.cross_validate(table_of(), tmp_path, targets="dead", arms=arms, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["probe", "max_pool"])
def test_merged_bags_score_and_explain_as_one_file_of_them_does(tmp_path, learner):
    table, random = table_of(40), np.random.default_rng(0)
    for patient, marker in zip(table["patient"], table["marker"], strict=True):
        bag = (random.normal(size=(9, 4)) + marker).astype(np.float32)
        for name, part in ((patient, bag), (f"{patient}a", bag[:2]), (f"{patient}b", bag[2:])):
            as_npy(tmp_path / "bags", name, part)
    settings = SMALL | {"features": tmp_path / "bags", "label_column": "high", "learner": learner, "epochs": 2}
    whole = cvrunner.cross_validate(table.assign(image=table["patient"]), tmp_path / "a", **settings)
    slides = pd.concat([table.assign(image=table["patient"] + part) for part in "ab"])
    merged = cvrunner.cross_validate(slides, tmp_path / "b", merge_bags=True, **settings)
    ours, theirs = (run.patients.query("method == 'recalibrated'")["probability"].to_numpy() for run in (merged, whole))
    assert ours == pytest.approx(theirs, abs=1e-4)
    evidence = []
    for run in (merged, whole):
        assert invoke("explain", run.path, "--patient", "p001", "--out", run.path / "maps").exit_code == 0
        evidence.append(pd.concat(map(pd.read_csv, sorted(run.path.glob("maps/**/*.csv"))))["evidence"].to_numpy())
    assert evidence[0] == pytest.approx(evidence[1], abs=1e-4)


@pytest.mark.slow
def test_a_report_calls_its_target_by_the_name_that_it_was_given(bags, tmp_path):
    targets = [{"name": "BAP1", "label_column": "high"}, "dead", CONTINUOUS]
    targets += [{"label_column": "site", "outcome": "multiclass"}]
    settings = bags | {"frozen": True, "labels": {"size": "Diameter", "north": "Leeds"}}
    run = cvrunner.cross_validate(out=tmp_path, targets=targets, **settings)
    for name, printed in {"BAP1": "BAP1", "dead": "dead", "size": "Diameter"}.items():
        assert run[name].summary[0].startswith(f"The study predicts {printed} for")
        assert not any("`labels`" in warning for warning in run[name].warnings)
    assert "Leeds" in run["site"].summary[0]
