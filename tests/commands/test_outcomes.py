"""Survival and continuous outcomes, through the whole product."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import mean_absolute_error
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.util import Surv

import cvrunner
from cvrunner.report.figures import PATIENT_FIGURES
from cvrunner.report.figures.style import styled
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.outcomes import CONTINUOUS, OUTCOMES, SMALL, SURVIVAL, outcome_table, with_bags
from tests.report.figures.pages import assert_fits_a_page
from tests.studies import TINY, invoke, read_table

KINDS = pytest.mark.parametrize("kind", OUTCOMES)
PREDICTED = {"survival": "risk", "continuous": "predicted"}
SKILL = {"survival": ("c_index", 0.65), "continuous": ("r2", 0.4)}
FIGURES = {
    "survival": {"kaplan_meier", "calibration", "decision_curve"},
    "continuous": {"predicted_observed", "bland_altman"},
}
WORDS_OF_CLASSES = re.compile(
    r"(?i).{,30}(?:probabilit(?!y 0.5)|logistic|logit|macro-F1|classif|\bclass(?:es)?\b|accuracy|cross-entropy|\bnan\b)"
)


class Middle(cvrunner.Rule):
    name = "middle"

    def fit(self, patients, labels):
        return {"shape": labels.shape, "least": labels.min()}

    def score(self, images, fitted):
        assert fitted["least"] >= 0
        return np.median(images.probability)


def estimate(run, metric, arm=None, method="recalibrated"):
    rows = run.metrics.query("metric == @metric and method == @method")
    return (rows.query("backbone == @arm") if arm else rows)["estimate"].item()


def page_text(path):
    page = re.sub(
        r"<style.*?</style>|<details[^>]*id=\"(checklist|provenance)\".*?</details>", "", path.read_text(), flags=re.S
    )
    return re.sub(r"<[^>]+>", " ", page)


def test_survival_by_probe(tmp_path):
    table = outcome_table(90)
    run = cvrunner.cross_validate(out=tmp_path / "run", frozen=True, **with_bags(table, tmp_path) | SMALL | SURVIVAL)
    rows = run.patients.query("method == 'recalibrated'").merge(table)
    assert (rows["time"] == rows["days"]).all() and (rows["event"] == rows["dead"]).all()
    assert rows["risk"].to_numpy() == pytest.approx(1 - np.exp(-np.exp(rows["score"])))
    of_folds = [
        concordance_index_censored(own["event"] == 1, own["time"], own["score"])[0] for _, own in rows.groupby("fold")
    ]
    assert estimate(run, "c_index") == pytest.approx(np.mean(of_folds))
    of_marker = [
        concordance_index_censored(own["event"] == 1, own["time"], own["marker"])[0] for _, own in rows.groupby("fold")
    ]
    assert np.mean(of_folds) > np.mean(of_marker) - 0.05
    y = Surv.from_arrays(rows["event"], rows["time"])
    assert estimate(run, "brier") == pytest.approx(brier_score(y, y, 1 - rows["risk"], 900)[1][0], abs=1e-3)
    assert estimate(run, "observed_over_expected") == pytest.approx(1, abs=0.1)
    assert ((rows["risk"] >= rows["threshold_high"]) == (rows["risk_group"] == "high")).all()
    assert run.comparisons.query("verdict != ''")["metric"].unique().tolist() == ["brier"]


def test_a_measurement_by_probe(tmp_path):
    table = outcome_table(90)
    run = cvrunner.cross_validate(out=tmp_path / "run", frozen=True, **with_bags(table, tmp_path) | SMALL | CONTINUOUS)
    rows = run.patients.query("method == 'recalibrated'").merge(table)
    assert list(run.patients)[-4:] == ["method", "predicted", "predicted_low", "predicted_high"]
    assert estimate(run, "mae") == pytest.approx(mean_absolute_error(rows["size"], rows["predicted"]))
    inside = rows["size"].between(rows["predicted_low"], rows["predicted_high"]).mean()
    assert estimate(run, "coverage") == pytest.approx(inside) and 0.85 <= inside <= 0.96
    assert estimate(run, "r2") > 0.6


@pytest.mark.slow
def test_another_horizon_trains_nothing_again(tmp_path):
    settings = with_bags(outcome_table(), tmp_path) | SMALL | SURVIVAL | {"out": tmp_path / "run", "epochs": 2}
    late, fits = cvrunner.cross_validate(**settings), set((tmp_path / "run/fits").iterdir())
    early = cvrunner.cross_validate(**settings | {"horizon": "1 year"})
    assert set((tmp_path / "run/fits").iterdir()) == fits
    assert (early.patients["risk"] < late.patients["risk"]).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["probe", "mil"])
def test_the_unit_of_a_measurement_changes_only_the_unit_of_the_results(tmp_path, learner):
    def run(name, scale, shift):
        table = outcome_table().eval("size = size * @scale + @shift", local_dict={"scale": scale, "shift": shift})
        settings = with_bags(table, tmp_path / name) | SMALL | CONTINUOUS | {"epochs": 3, "report": True}
        return cvrunner.cross_validate(out=tmp_path / name / "run", learner=learner, **settings)

    plain, small = run("a", 1, 0), run("b", 1e-5, 0.01)
    for column in ("predicted", "predicted_high"):
        assert ((small.patients[column] - 0.01) * 1e5).to_numpy() == pytest.approx(plain.patients[column], abs=0.05)
    assert f"mean absolute error {estimate(small, 'mae'):.5f} (" in "\n".join(small.summary)


@pytest.fixture(scope="module", params=OUTCOMES)
def study(request, tmp_path_factory):
    """Every kind of arm, with every analysis."""
    root, kind = tmp_path_factory.mktemp(request.param), request.param
    search = {"trials": 2, "grace_epochs": 2, "learning_rate": [2e-3, 5e-3]}
    arms = [
        {"name": "probe", "learner": "probe"},
        {"name": "mil", "epochs": 5, "schedule": "plateau", "search": search},
        {"name": "clinical", "columns": ["age", "sex"]},
        {"name": "both", "columns": ["age", "sex"], "features": root / "bags", "learner": "probe"},
    ]
    settings = {"arms": arms, "rules": [Middle()], "subgroup": "sex", "learning_curve": [0.5], "select": "validation"}
    settings |= {"methods": ["mean", "platt", "max", "stack", "recalibrated"], "leave_one_out": "site", "folds": None}
    settings |= {"report": True, "figures": True, "refits": True, "margin": {"survival": 0.02, "continuous": 100}[kind]}
    settings |= {"primary_comparisons": {"method": "both/recalibrated", "reference": "clinical/mean"}}
    cohort = with_bags(outcome_table(120), root, each=2)
    return kind, cohort, cvrunner.cross_validate(out=root / "run", **cohort | SMALL | OUTCOMES[kind] | settings)


@pytest.mark.slow
def test_every_arm_that_sees_the_marker_has_skill_and_beats_one_that_does_not(study):
    kind, _, run = study
    metric, least = SKILL[kind]
    assert min(estimate(run, metric, arm) for arm in ("probe", "mil", "both")) > least
    declared = run.comparisons.query("verdict != '' and family == 'primary'")
    assert declared[["verdict", "test"]].to_numpy().tolist() == [["better", "group jackknife"]]
    stored = read_run(RunFolder(run.path))
    assert np.isfinite(stored.trials["nll"]).all()


@pytest.mark.slow
def test_the_report_has_the_outcomes_figures_and_none_of_the_words_of_classes(study):
    kind, _, run = study
    drawn = {path.stem for path in (run.report.parent / "figures").iterdir()}
    assert drawn >= FIGURES[kind] | {"forest", "subgroups", "sites", "learning_curve", "trials", "training"}
    assert not drawn & {"roc", "confusion"}
    assert re.findall(WORDS_OF_CLASSES, page_text(run.report)) == []
    for name in ("subgroups", "sites", "learning_curve"):
        table = read_table(run.report.parent / f"{name}.csv")
        assert table.query("metric == @SKILL[@kind][0]")["estimate"].notna().all()
    pd.testing.assert_frame_equal(cvrunner.load_run(run).metrics, run.metrics)


@pytest.mark.slow
def test_the_outcomes_figures_fit_a_page(study, monkeypatch):
    kind, _, run = study
    results = analyse_run(read_run(RunFolder(run.path)))
    with styled():
        for name in FIGURES[kind]:
            assert_fits_a_page(PATIENT_FIGURES[name][1](results).figure, monkeypatch)


@pytest.mark.slow
def test_compare_reads_the_runs_own_table_as_it_reads_the_run(study, tmp_path):
    kind, _, run = study
    settings = {"outcome": kind} | ({"horizon": 900} if kind == "survival" else {})
    table, columns = run.report.parent / "patients.csv", ["estimate", "low", "high"]
    compared = cvrunner.compare(table, "clinical/mean", tmp_path, **settings)
    assert compared.metrics[columns].to_numpy() == pytest.approx(run.metrics[columns].to_numpy(), nan_ok=True)
    assert re.findall(WORDS_OF_CLASSES, page_text(compared.report)) == []
    with pytest.raises(cvrunner.InputError, match=f"give --outcome {kind}"):
        cvrunner.compare(table, "clinical/mean")

    theirs = run.patients.query("backbone == 'probe' and method == 'mean'").round(4)
    theirs = theirs.filter(["patient", "fold", "method", "time", "event", "label", PREDICTED[kind]])
    both = cvrunner.compare({"ours": run, "theirs": theirs}, "theirs:mean", **settings)
    gaps = both.comparisons.query("backbone == 'ours:probe' and method == 'mean'")["difference"]
    assert gaps.abs().max() < 0.01


@pytest.mark.slow
def test_new_patients_are_validated_and_explained(study, tmp_path):
    kind, _, run = study
    table = outcome_table(80, seed=1).assign(patient=[f"new{number}" for number in range(80)])
    cohort = with_bags(table, tmp_path)
    scored = cvrunner.predict(run, out=tmp_path / "p.csv", rules=[Middle()], quiet=True, **cohort)
    assert estimate(scored, SKILL[kind][0], "probe") > SKILL[kind][1]
    assert re.findall(WORDS_OF_CLASSES, page_text(tmp_path / "p-report.html")) == []
    unlabelled = read_table(cohort["data"]).drop(columns=["days", "dead", "size"])
    again = cvrunner.predict(run, unlabelled, features=cohort["features"], rules=[Middle()], quiet=True)
    assert again.metrics is None and again.patients.equals(scored.patients[list(again.patients)])

    for arm in ("probe", "mil"):
        assert invoke("explain", run.path, "--patient", "p007", "--arm", arm, "--out", tmp_path).exit_code == 0
        assert len(list((tmp_path / "p007" / arm).glob("*.png"))) == 2


@pytest.mark.slow
@KINDS
def test_fine_tuning_predicts_from_its_stored_weights_and_the_audit_measures_the_leak(tmp_path, kind):
    table, random = outcome_table(60), np.random.default_rng(0)
    table = table.loc[table.index.repeat(2)].assign(image=[f"{number}.png" for number in range(120)])
    for name, marker in zip(table["image"], table["marker"], strict=True):
        Image.fromarray(random.normal(128 + 30 * marker, 20, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(
            tmp_path / name
        )
    table.to_csv(tmp_path / "images.csv", index=False)
    settings = (
        TINY | OUTCOMES[kind] | {"epochs": 6, "learning_rate": 3e-3, "report": True, "figures": True, "quiet": True}
    )
    run = cvrunner.fixed_split(tmp_path / "images.csv", tmp_path / "run", train_fraction=0.5, **settings)
    predicted = cvrunner.predict(run, tmp_path / "images.csv", allow_seen=True, quiet=True).patients
    held_out = predicted.query("not seen")[PREDICTED[kind]].to_numpy()
    assert held_out == pytest.approx(run.patients[PREDICTED[kind]].to_numpy(), rel=1e-4)
    assert predicted.query("method == 'mean'").merge(table)[[PREDICTED[kind], "marker"]].corr().iloc[0, 1] > 0.7
    assert {"errors.png", "examples.png"} <= {path.name for path in (run.report.parent / "figures").iterdir()}
    assert re.findall(WORDS_OF_CLASSES, page_text(run.report)) == []
    patient = run.patients["patient"][0]
    assert invoke("explain", run.path, "--patient", patient, "--out", tmp_path / "maps").exit_code == 0

    flags = [word for key, value in OUTCOMES[kind].items() for word in (f"--{key.replace('_', '-')}", value)]
    flags += ["--backbone", "test_resnet", "--no-pretrained", "--image-size", 32, "--repeats", 1]
    assert invoke("audit", "--data", tmp_path / "images.csv", *flags, "--out", tmp_path / "audit").exit_code == 0
    assert read_table(tmp_path / "audit/split_scores.csv")["patient_c_index"].between(0.6, 0.95).all()


@pytest.mark.slow
@KINDS
def test_shuffled_outcomes_score_at_chance(tmp_path, kind):
    table = outcome_table(300)
    table["marker"] = np.random.default_rng(0).permutation(table["marker"])
    run = cvrunner.cross_validate(
        out=tmp_path / "run", frozen=True, **with_bags(table, tmp_path, 3) | SMALL | OUTCOMES[kind]
    )
    assert estimate(run, SKILL[kind][0]) == pytest.approx({"survival": 0.5, "continuous": 0}[kind], abs=0.05)
    assert any("chance" in line for line in run.summary)


def test_rotterdams_model_has_the_published_scores_on_gbsg(real_data, tmp_path):
    folder, columns = real_data / "rotterdam-gbsg", ["size_*", "nodes*", "grade3"]
    settings = {"outcome": "survival", "time_column": "years", "horizon": 5, "columns": columns, "penalty": 0}
    run = cvrunner.cross_validate(folder / "rotterdam_5y.csv", tmp_path, **SMALL | settings)
    scores = cvrunner.predict(run, folder / "gbsg_5y.csv", quiet=True).metrics.set_index("metric")["estimate"]
    published = {"c_index": 0.65, "uno_c": 0.64, "auroc": 0.68, "brier": 0.22, "calibration_slope": 1.056}
    assert scores[list(published)].to_dict() == pytest.approx(published, abs=0.01)
