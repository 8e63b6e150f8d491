"""A study of a table's columns, without any image."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from statsmodels.duration.hazard_regression import PHReg

import cvrunner
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table
from tests.studies import invoke, read_table

BINARY = {"label_column": "dead"}


def with_genes(table, count):
    genes = np.random.default_rng(0).normal(size=(len(table), count)).round(3)
    return pd.concat([table, pd.DataFrame(genes).add_prefix("Gene_")], axis=1)


def record_of(run):
    return RunFolder(run.path).record()


def test_a_pattern_finds_no_id_outcome_site_or_fold(tmp_path):
    table = outcome_table().drop(columns="size").assign(fold=np.arange(60) % 2)
    run = cvrunner.cross_validate(table, tmp_path, columns="*", group_by="site", **SMALL | SURVIVAL)
    assert record_of(run).arms["columns"].columns == ["marker", "age", "sex"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": "original_*"}, "No column fits 'original_\\*'"),
        ({"columns": "markr"}, "no column 'markr'. Did you mean 'marker'"),
        ({"columns": "gene_*", "penalty": 0}, "40 columns for 60 patients, which is too many for `penalty: 0`"),
        ({"columns": "age", "penalty": "strong"}, "penalty is auto, or a number from 0"),
        ({"columns": "age", "backbones": "resnet18"}, "list all under `arms`"),
        ({"columns": "age", "margin": 5}, "must be less than 1"),
        ({"arms": [{"name": "a", "columns": "age"}, {"name": "b", "backbone": "resnet18"}]}, "It lacks image"),
    ],
)
def test_what_is_refused(tmp_path, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        cvrunner.cross_validate(with_genes(outcome_table(), 40), tmp_path / "run", **SMALL | BINARY | settings)


def test_more_columns_than_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cvrunner.plan.study.MAX_COLUMNS", 39)
    with pytest.raises(cvrunner.InputError, match="has 40 columns; the limit is 39"):
        cvrunner.cross_validate(with_genes(outcome_table(), 40), tmp_path, columns="gene_*", **SMALL | BINARY)


def test_paths_of_images_that_are_not_at_hand_change_nothing(tmp_path):
    table, settings = outcome_table(), SMALL | CONTINUOUS | {"columns": ["marker", "sex"]}
    plain = cvrunner.cross_validate(table, tmp_path / "a", **settings)
    named = cvrunner.cross_validate(table.assign(Image="D:/ct/" + table["patient"])[::-1], tmp_path / "b", **settings)
    pd.testing.assert_frame_equal(plain.patients, named.patients)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "genes", "penalty"),
    [(BINARY, 200, 1), (BINARY, 201, "auto"), (SURVIVAL, 3, "auto"), (CONTINUOUS, 3, "auto")],
)
def test_the_default_penalty(tmp_path, monkeypatch, settings, genes, penalty):
    monkeypatch.setattr("cvrunner.audit.shortcuts.MAX_COLUMNS", 3)  # which takes longer than the study
    run = cvrunner.cross_validate(with_genes(outcome_table(), genes), tmp_path, columns="gene_*", **SMALL | settings)
    assert record_of(run).arms["columns"].penalty == penalty
    chosen = [each.penalty for each in read_run(RunFolder(run.path)).column_models["columns"]]
    assert (set(chosen) == {1}) == (penalty == 1)


@pytest.mark.parametrize(("settings", "ratio"), [(SURVIVAL, "hazard_ratio"), (BINARY, "odds_ratio")])
def test_the_coefficients_of_a_plain_model_are_those_of_the_libraries(tmp_path, settings, ratio):
    table = outcome_table(150)
    arm = {"columns": ["marker", "age", "site"], "penalty": 0, "report": True}
    run = cvrunner.fixed_split(table, tmp_path, **SMALL | settings | arm)
    train = table[table["patient"].isin(run.splits.query("role == 'train'")["patient"])]
    x = pd.get_dummies(train[arm["columns"]], drop_first=True).astype(float)
    if ratio == "hazard_ratio":
        expected = PHReg(train["days"], x, train["dead"]).fit().params
    else:
        expected = (
            LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, train["dead"], np.full(len(x), 1e9)).coef_[0]
        )
    ours = read_table(tmp_path / "report/coefficients.csv").fillna({"level": "", "reference": ""})
    assert ours[["column", "level", "reference"]].to_numpy().tolist() == [
        *(["marker", "", ""], ["age", "", ""], ["site", "south", "north"], ["site", "west", "north"])
    ]
    assert ours["coefficient"].tolist() == pytest.approx(expected, abs=1e-5)
    assert ours[ratio].tolist() == pytest.approx(np.exp(expected), rel=1e-4)
    assert ours["per_sd"][:2].tolist() == pytest.approx(expected[:2] * x.std(ddof=0).to_numpy()[:2], abs=1e-4)


@pytest.mark.slow
def test_table_1_has_the_columns_that_are_named_or_used_and_no_genes(tmp_path):
    table = outcome_table()
    with_genes(table.drop(columns=["dead", "site"]), 120).to_csv(tmp_path / "patients.csv", index=False)
    arms = [{"name": "clinical", "columns": ["marker"]}, {"name": "genes", "columns": ["gene_*"]}]
    settings = {"patients": tmp_path / "patients.csv", "arms": arms, "subgroup": "sex", "characteristics": "age"}
    run = cvrunner.cross_validate(
        table[["patient", "dead"]], tmp_path / "run", **SMALL | BINARY | settings | {"report": True}
    )
    described = read_table(run.report.parent / "cohort.csv")["characteristic"].unique().tolist()
    assert described == ["patients", "rows", "marker", "age", "sex"]
    assert "It leaves out 122 other columns" in run.report.read_text()


@pytest.mark.slow
def test_the_commands_need_no_image(tmp_path):
    outcome_table().to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    outcome_table(seed=1).assign(patient=range(60))[["patient", "marker", "sex"]].to_csv(tmp_path / "new.csv")
    flags = ["--data", tmp_path / "table.csv", "--columns", "mark*", "--columns", "sex", "--label-column", "dead"]
    assert "None of 2 columns gives the label away" in invoke("audit", *flags, "--out", tmp_path / "audit").output
    assert invoke("cv", *flags, "--executor", "inline", "--dry-run", "--out", tmp_path / "run").exit_code == 0
    output = invoke("cv", *flags, "--executor", "inline", "--repeats", 1, "--out", tmp_path / "run").output
    assert "from the columns of a table" in output and "image" not in output
    assert (
        invoke("predict", tmp_path / "run", "--data", tmp_path / "new.csv", "--out", tmp_path / "p.csv").exit_code == 0
    )
    scored = read_table(tmp_path / "p.csv").merge(read_table(tmp_path / "new.csv"))
    assert scored["probability"].corr(scored["marker"]) > 0.8
    assert (
        "trained on these patients"
        in invoke("predict", tmp_path / "run", *flags[:2], "--out", tmp_path / "q.csv").output
    )


@pytest.mark.slow
def test_predictions_from_more_columns_than_patients_are_not_too_alike(tmp_path):
    table = with_genes(outcome_table(100), 3000)
    table.iloc[:, -60:] += table[["size"]].pipe(lambda size: (size - size.mean()) / size.std()).to_numpy() / 2
    run = cvrunner.cross_validate(table, tmp_path, columns="gene_*", **SMALL | CONTINUOUS)
    assert 0.7 < run.metrics.set_index("metric")["estimate"]["calibration_slope"] < 1.5
