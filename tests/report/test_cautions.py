"""Each fault is planted, and must raise its caution with advice that works. A clean cohort raises none."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvrunner.report.concerns.fits import collapsed_attention
from cvrunner.report.concerns.scores import near_chance
from cvrunner.report.results import Results, RunResults, analyse_run
from cvrunner.report.summary import headline_metrics
from cvrunner.runs.stored import read_run
from cvrunner.targets.binary import Binary
from cvrunner.targets.multiclass import Multiclass
from tests.bags import run_bags
from tests.report.conftest import results_in
from tests.report.synthetic_runs import synthetic_run
from tests.studies import invoke, patients_csv, read_table, run_tiny


def predicted(labels, probabilities):
    """Results of one model's (patients, classes) probabilities, as `compare` would have them."""
    classes = probabilities.shape[1]
    target = Binary() if classes == 2 else Multiclass(tuple("abcde"[:classes]))
    ids = {"repeat": 0, "fold": 0, "patient": np.arange(len(labels)).astype(str), "label": labels}
    columns = target.columns("probability", probabilities[:, -target.width :])
    rows = pd.DataFrame(ids | {"group": ids["patient"], "backbone": "", "method": "a"} | columns)
    return Results(rows, ("", "a"), [], target=target)


def calibrated(classes, patients=600, seed=0):
    """Logits, and labels that are drawn from them."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, (patients, classes))
    return (random.random((patients, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1), logits


def caution(results, words):
    (found,) = (concern for concern in results.concerns if words in concern.text)
    return found


def has_caution(results, words):
    return any(words in concern.text for concern in results.concerns)


def write_features(root, table, vectors):
    """Each row of the table gets a bag of one vector. Returns the config keys that read them."""
    (root / "features").mkdir()
    table = table.assign(image=[f"s{row}" for row in range(len(table))])
    for name, vector in zip(table["image"], vectors, strict=True):
        np.save(root / f"features/{name}.npy", vector[None].astype(np.float32))
    table.to_csv(root / "cohort.csv", index=False)
    return {"data": root / "cohort.csv", "features": root / "features", "frozen": True}


def clean_cohort(root, shares, seed=0, patients=240, gap=2.0):
    """Each class stands out in a feature of its own, and the sites have nothing to do with either."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), patients, p=shares)
    vectors = random.normal(size=(patients, 8)) + gap / 2**0.5 * np.eye(8)[labels]
    table = pd.DataFrame({"patient": np.arange(patients), "label": labels, "site": random.choice([*"ABCD"], patients)})
    return write_features(root, table, vectors)


def study(out, **settings):
    methods = ["mean", "recalibrated"]
    run_bags(out, methods=methods, **settings)
    return results_in(out)


# A clean cohort


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "outcome"), list(enumerate(["binary", "multiclass", "ordinal", "binary", "binary"])))
def test_a_clean_cohort_gets_no_caution(seed, outcome, tmp_path):
    shares = [0.7, 0.3] if outcome == "binary" else [0.4, 0.3, 0.3]
    results = study(tmp_path / "run", outcome=outcome, **clean_cohort(tmp_path, shares, seed))
    assert results.warnings == []
    assert [(each.found, each.checked) for each in results.record.audit if each.check == "Site"] == [(False, True)]


@pytest.mark.parametrize("classes", [2, 5])
def test_calibrated_probabilities_get_no_caution(classes):
    for seed in range(2):
        labels, logits = calibrated(classes, 200, seed)
        assert predicted(labels, softmax(logits, axis=1)).warnings == []


# Miscalibration


@pytest.mark.parametrize(
    ("classes", "scale", "shift", "said"),
    [
        (2, 1, 1, "too high for positive, with an intercept of "),
        (2, 1, -1, "too low for positive, with an intercept of "),
        (2, 2.5, 0, "too extreme for positive, with a slope of "),
        (2, 0.4, 0, "underconfident for positive, with a slope of "),
        (3, 1, 1, "too high for c, with an intercept of "),
        (3, 0.4, 0, "underconfident for a, with a slope of "),
    ],
)
def test_a_planted_intercept_or_slope_is_named(classes, scale, shift, said):
    labels, logits = calibrated(classes)
    found = caution(predicted(labels, softmax(scale * logits + shift * np.eye(classes)[-1], axis=1)), "miscalibrated")
    printed = float(found.text.partition(said)[2].split()[0].replace("−", "-"))
    assert printed == pytest.approx(-shift or 1 / scale, rel=0.25)
    assert "Recalibrate them first" in found.advice


@pytest.mark.slow
def test_an_error_that_is_certain_but_small_is_no_caution():
    labels, logits = calibrated(2, 5000)
    results = predicted(labels, softmax(1.15 * logits + [0, 0.15], axis=1))
    slope, intercept = results.clinical.calibration_lines["high"]
    assert (slope < 1, intercept < 0, has_caution(results, "miscalibrated")) == (True, True, False)


def test_the_slope_of_probabilities_that_hardly_vary_is_no_caution():
    p = expit(logit(0.5) + np.random.default_rng(0).normal(0, 0.15, 2000))
    results = predicted(np.arange(2000) % 2, np.column_stack([1 - p, p]))
    assert results.clinical.calibration_lines["high"][0] < 0.75
    assert not has_caution(results, "miscalibrated")
    assert caution(results, "no better than giving").advice == "Do not read them as risks."


@pytest.mark.slow
def test_balanced_training_on_a_rare_class_is_found_and_its_advice_mends_it(tmp_path):
    settings = clean_cohort(tmp_path, [0.88, 0.12], patients=400, gap=1.2)
    results = study(tmp_path / "run", **settings, defaults="study")
    found = caution(results, "miscalibrated")
    assert "too high for positive" in found.text
    assert found.advice == caution(results, "no better than giving").advice
    advised = dict(re.findall(r"`(\w+): (\w+)`", found.advice))
    assert advised == {"calibration": "affine", "primary_method": "recalibrated"}
    mended = study(tmp_path / "run", **settings, defaults="study", **advised)
    assert not has_caution(mended, "probabilities of")


# A class that is never predicted


@pytest.mark.slow
def test_a_threshold_that_finds_nobody_is_found_and_an_operating_point_mends_it(tmp_path):
    settings = clean_cohort(tmp_path, [0.9, 0.1], patients=300, gap=0.8)
    results = study(tmp_path / "run", **settings)
    found, ill = caution(results, "never predicted"), read_table(settings["data"])["label"].sum()
    assert f"as positive, though {ill} are" in found.text
    assert "`operating_point: youden`" in found.advice
    assert not has_caution(study(tmp_path / "run", **settings, operating_point="youden"), "never predicted")
    too_low = study(tmp_path / "run", **settings, operating_point={"threshold": 0.0001})
    assert "none as negative" in caution(too_low, "never predicted").text
    assert caution(too_low, "never predicted").advice.startswith("Choose another `operating_point`")


@pytest.mark.slow
def test_a_middle_grade_that_is_never_the_likeliest_is_found_and_cut_points_mend_it(tmp_path):
    random = np.random.default_rng(0)
    grades = random.choice(3, 240, p=[0.42, 0.16, 0.42])
    table = pd.DataFrame({"patient": np.arange(240), "label": grades})
    settings = write_features(tmp_path, table, random.normal(0.4 * grades[:, None], 1, (240, 4))) | {
        "outcome": "ordinal"
    }
    found = caution(study(tmp_path / "run", **settings, grade_rule="likeliest"), "never predicted")
    assert "none as class 1" in found.text
    assert "`grade_rule: cut_points`" in found.advice
    assert not has_caution(study(tmp_path / "run", **settings), "never predicted")


@pytest.mark.parametrize(("given", "said"), [(0, "none as c, though 40 are"), (3, "only 3 as c"), (12, None)])
def test_one_of_several_classes_that_is_never_predicted_is_named(given, said):
    labels = np.repeat([2, 0, 1], 40)
    decisions = np.where((labels == 2) & (np.arange(120) >= given), 0, labels)
    found = [each for each in predicted(labels, 0.2 + 0.4 * np.eye(3)[decisions]).concerns if "never" in each.text]
    assert [said in each.text and "operating_point" not in each.advice for each in found] == [True] * bool(said)


# Fits that learned nothing, and calibration that does harm


@pytest.mark.slow
@pytest.mark.parametrize(("failed", "is_found"), [(4, False), (5, True)])
def test_a_few_unlucky_members_are_no_caution(hospitals, failed, is_found):
    results = results_in(hospitals)
    members = pd.DataFrame({"backbone": "frozen", "no_better_than_constant": np.arange(40) < failed})
    vars(results.run)["members"] = members
    assert has_caution(results, f"{failed} of 40") == is_found


@pytest.mark.slow
@pytest.mark.parametrize(("patients", "is_found"), [(1, False), (18, True)])
def test_calibration_is_harmful_only_beyond_chance(hospitals, patients, is_found):
    results = results_in(hospitals)
    results = replace(results, primary_model=(results.primary_model[0], "mean"))
    images = results.run_results.held_out_images
    errors = np.where(images["patient"].astype(int) < patients, 0.9, 0.2)
    images["before"], images["after"] = abs(images["label"] - 0.2), abs(images["label"] - errors)
    assert has_caution(results, "Calibration made the Brier score worse") == is_found


@pytest.mark.parametrize(("declared", "is_found"), [(False, False), (True, True)])
def test_beyond_the_study_collapsed_attention_matters_only_if_it_is_chosen(declared, is_found, tmp_path):
    stored = read_run(synthetic_run(tmp_path, 8, repeats=1, methods=["mean", "platt"]))
    results = analyse_run(stored)
    arm, config = results.primary_model[0], stored.record.config.model_copy(update={"defaults": "general"})
    collapsed = results.held_out.query("method == 'platt'").assign(method="attention", probability=0.52)
    results = replace(
        results,
        held_out=pd.concat([results.held_out, collapsed]),
        declared=[((arm, "attention"), (arm, "mean"))] * declared,
        run=RunResults(replace(stored, record=stored.record.model_copy(update={"config": config}))),
    )
    assert len(list(collapsed_attention(results))) == is_found


# A label that follows the site


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    """Nine in ten patients of a site are of its class. The features show the site, and only faintly the class."""
    root, random = tmp_path_factory.mktemp("confounded"), np.random.default_rng(0)
    sites = np.arange(240) % 12
    labels = sites % 2 ^ (random.random(240) < 0.1)
    vectors = random.normal(size=(240, 16)) + 4 * np.eye(16)[sites] + 0.8 * np.outer(labels, np.eye(16)[-1])
    table = pd.DataFrame({"patient": np.arange(240), "label": labels, "Study Centre": [f"c{each}" for each in sites]})
    return write_features(root, table, vectors), (vectors, labels, sites)


def drop_in(text):
    return tuple(map(float, re.search(r"AUROC of (\S+) in folds that mix .*, and of (\S+) in folds", text).groups()))


def scikit_learns_drop(vectors, labels, sites):
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced"))
    return tuple(
        roc_auc_score(labels, cross_val_predict(probe, vectors, labels, cv=list(folds), method="predict_proba")[:, 1])
        for folds in (StratifiedKFold(3).split(vectors, labels), GroupKFold(3).split(vectors, labels, sites))
    )


def with_table(settings, root, change):
    change(read_table(settings["data"])).to_csv(root / "changed.csv", index=False)
    return settings | {"data": root / "changed.csv"}


@pytest.mark.slow
@pytest.mark.parametrize("learner", [{}, {"frozen": False, "epochs": 1}], ids=["probe", "mil"])
def test_a_site_that_no_flag_names_leads_to_group_by_with_the_drop(confounded, learner, tmp_path):
    settings, arrays = confounded
    found = caution(study(tmp_path / "run", **settings | learner), "`study centre` alone predicts the label")
    mixed, apart = drop_in(found.text)
    assert mixed - apart > 0.1
    assert (mixed, apart) == pytest.approx(scikit_learns_drop(*arrays), abs=0.06)
    assert "`--group-by 'study centre'`" in found.advice


@pytest.mark.slow
def test_examining_a_site_changes_no_fold_key_or_result(confounded, tmp_path):
    settings, _ = confounded
    first = study(tmp_path / "with", **settings).record
    second = study(tmp_path / "without", **with_table(settings, tmp_path, lambda t: t.drop(columns="Study Centre")))
    assert (first.identity, first.folds) == (second.record.identity, second.record.folds)
    assert patients_csv(tmp_path / "with") == patients_csv(tmp_path / "without")
    assert not has_caution(second, "alone predicts")
    assert study(tmp_path / "with", **settings).record.audit == first.audit


@pytest.mark.slow
@pytest.mark.parametrize(
    ("named", "advice"),
    [
        ({"group_by": "study centre"}, "The folds keep these sites apart"),
        ({"leave_one_out": "study centre"}, "The folds keep these sites apart"),
        ({"subgroup": ["study centre"]}, "If `study centre` says where the patients were seen, run"),
    ],
)
def test_a_named_site_is_never_advised_as_an_arms_column(confounded, named, advice, tmp_path):
    settings, _ = confounded
    table = read_table(settings["data"])
    table[["patient", "Study Centre"]].to_csv(tmp_path / "patients.csv", index=False)
    settings = with_table(settings, tmp_path, lambda t: t.drop(columns="Study Centre"))
    results = study(tmp_path / "run", patients=tmp_path / "patients.csv", **settings | named)
    found = caution(results, "predicts the label")
    assert found.advice.startswith(advice)
    assert drop_in(found.text)[0] > drop_in(found.text)[1]
    assert not any("`columns`" in warning for warning in results.warnings)
    (caveat,) = near_chance(results, replace(headline_metrics(results)[0], high=0.4))
    assert ("right way round" in caveat, "sites were kept apart" in caveat) == (False, "subgroup" not in named)


def test_only_predictions_made_elsewhere_can_have_their_labels_reversed():
    labels, logits = calibrated(2, 100)
    results = predicted(1 - labels, softmax(logits, axis=1))
    assert "right way round" in near_chance(results, headline_metrics(results)[0])[0]


def audited(settings, out, *flags):
    result = invoke("audit", "--data", settings["data"], "--features", settings["features"], "--out", out, *flags)
    assert result.exit_code == 0, result.output
    (finding,) = read_table(out / "audit.csv").query("check == 'Site'").itertuples()
    assert finding.found and finding.advice in result.output
    return finding


@pytest.mark.slow
def test_the_audit_examines_a_site_and_measures_the_drop(confounded, tmp_path):
    settings, arrays = confounded
    finding = audited(settings, tmp_path / "audit", "--folds", 3, "--repeats", 1)
    assert drop_in(finding.text) == pytest.approx(scikit_learns_drop(*arrays), abs=0.06)
    assert "`--group-by 'study centre'`" in finding.advice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "advice"),
    [
        (lambda t: t["Study Centre"], "If it is a part of the body, report the results for each"),
        (lambda t: t["patient"] % 2, "`--leave-one-out site` (they are too few for `--group-by site` in 5 folds)"),
        (lambda t: t["label"], "test the model at other sites, because too few of these have each class"),
        (lambda t: t["Study Centre"].mask(t.index < 3), "one value for each patient, which is not so for 3 patients"),
    ],
)
def test_the_advice_on_a_site_is_one_that_the_study_would_accept(confounded, site, advice, tmp_path):
    settings = with_table(confounded[0], tmp_path, lambda t: t.assign(SITE=site(t)).drop(columns="Study Centre"))
    assert advice in audited(settings, tmp_path / "audit", "--no-scores").advice


@pytest.mark.slow
def test_own_splits_that_keep_the_sites_apart_are_recognised(confounded, tmp_path):
    settings, _ = confounded
    table = read_table(settings["data"])
    for fold, advice in (
        (table["patient"] % 12 // 4, "The folds keep"),
        (table["patient"] // 80, "in place of `splits`"),
    ):
        table.assign(fold=fold)[["patient", "fold"]].to_csv(tmp_path / "folds.csv", index=False)
        assert advice in caution(study(tmp_path / "run", **settings, splits=tmp_path / "folds.csv"), "alone").advice


@pytest.mark.slow
def test_a_frozen_backbone_measures_the_drop_and_a_fine_tuned_one_says_what_does(tmp_path):
    random, patients = np.random.default_rng(0), np.arange(36)
    table = pd.DataFrame({"image": [f"{n}.png" for n in patients], "patient": patients, "hospital": patients % 12})
    looks = random.integers(30, 226, (12, 3, 3, 3)).repeat(12, 1).repeat(12, 2)
    for name, site in zip(table["image"], table["hospital"], strict=True):
        Image.fromarray((looks[site] + random.integers(-25, 26, (36, 36, 3))).astype(np.uint8)).save(tmp_path / name)
    table.assign(label=patients % 2).to_csv(data := tmp_path / "images.csv", index=False)

    def found(out, **settings):
        run_tiny(data, tmp_path / out, **settings)
        return caution(results_in(tmp_path / out), "`hospital` alone")

    frozen, tuned = found("frozen", frozen=True, cache=tmp_path / "cache"), found("tuned", epochs=1)
    assert drop_in(frozen.text)[0] > drop_in(frozen.text)[1]
    assert ["`cvrunner audit` measures" in each.advice for each in (frozen, tuned)] == [False, True]
    assert found("frozen", frozen=True, cache=tmp_path / "cache") == frozen
    shutil.rmtree(tmp_path / "cache")
    assert found("frozen", frozen=True, cache=tmp_path / "cache") == tuned


def test_the_kidneys_subtypes_follow_their_sites(real_data, tmp_path):
    slides, bags = read_table(real_data / "tcga-kidney/slides.csv"), np.load(real_data / "tcga-kidney/bags.npz")
    means = [bag.mean(axis=0) / 8 for bag in np.split(bags["features_x8"], bags["offsets"][1:-1])]
    settings = write_features(tmp_path, slides.rename(columns={"cancer": "label"}), means)
    finding = audited(settings, tmp_path / "audit", "--outcome", "multiclass", "--repeats", 1)
    assert drop_in(finding.text) == pytest.approx((0.98, 0.91), abs=0.011)
    assert "`--group-by site`" in finding.advice
