import sys

import numpy as np
import pytest

import cvrunner
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.studies import TINY, Quantile

FROZEN = TINY | {"frozen": True, "quiet": True}


def test_a_rule_is_fitted_compared_and_asked_for_by_predict(cohort, tmp_path):
    run = cvrunner.fixed_split(cohort, tmp_path, **FROZEN | {"methods": ["max", Quantile([1])]})
    scores = run.patients.pivot(index="patient", columns="method", values="probability")
    np.testing.assert_allclose(scores["quantile"], scores["max"])
    assert "quantile" in set(run.comparisons["method"])
    assert cvrunner.load_run(tmp_path).patients.equals(run.patients)

    with pytest.raises(cvrunner.InputError, match="A run stores no code, and this one has a user's rule: quantile"):
        cvrunner.predict(run, cohort, allow_seen=True)
    assert set(cvrunner.predict(run, cohort, methods="max", allow_seen=True).patients["method"]) == {"max"}
    predicted = cvrunner.predict(run, cohort, rules=Quantile, allow_seen=True).patients.query("not seen")
    np.testing.assert_allclose(predicted["probability"], run.patients["probability"], atol=1e-5)

    # Under the same name and version, other code must not find the old results.
    changed = cvrunner.fixed_split(cohort, tmp_path, **FROZEN | {"methods": ["max", Quantile([0])]})
    assert (changed.patients.query("method == 'quantile'")["probability"].to_numpy() < scores["max"].to_numpy()).all()


def test_a_rule_is_fitted_on_each_folds_training_patients_alone(cohort, tmp_path):
    class Counting(cvrunner.Rule):
        name = "counting"

        def fit(self, patients, labels):
            assert not hasattr(self, "left_behind")
            self.left_behind = labels
            assert sorted(patients[0].magnification) == ["100X", "200X", "400X", "40X"]
            return {"seen": len(patients), "positive": labels.sum()}

        def score(self, images, fitted):
            return fitted["positive"] / fitted["seen"]

    run = cvrunner.cross_validate(cohort, tmp_path, rules=[Counting()], **FROZEN)
    expected = run.splits.query("role == 'validation'").groupby("fold")["label"].mean()
    np.testing.assert_allclose(
        run.patients.query("method == 'counting'").groupby("fold")["probability"].mean(), expected
    )


def test_an_installed_rule_is_found_by_its_name(cohort, tmp_path, monkeypatch):
    (package := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[cvrunner.rules]\nquantile = tests.studies:Quantile\nbroken = nowhere:Rule\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(package.parent)])
    run = cvrunner.fixed_split(cohort, tmp_path / "run", **FROZEN | {"methods": "quantile"})
    assert list(read_run(RunFolder(run.path)).record.rules) == ["mean", "quantile"]
    assert "quantile" in set(cvrunner.predict(run, cohort, allow_seen=True).patients["method"])
    with pytest.raises(cvrunner.InputError, match="Cannot load the installed rule 'broken'"):
        cvrunner.fixed_split(cohort, tmp_path / "run", **FROZEN | {"methods": "broken"})


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"name": "mean"}, cvrunner.InputError, "There is a method 'mean' already"),
        ({"name": "My Rule"}, cvrunner.InputError, "needs a `name`"),
        ({"score": lambda *_: 1.5}, cvrunner.RunError, "1 number from 0 to 1, but gave 1.5"),
        ({"fit": lambda *_: {"model": object()}}, cvrunner.RunError, "a run stores only numbers"),
    ],
)
def test_a_faulty_rule_is_named_with_its_fault(cohort, tmp_path, attributes, error, message):
    with pytest.raises(error, match=message):
        cvrunner.fixed_split(cohort, tmp_path, rules=type("Faulty", (Quantile,), attributes), **FROZEN)
