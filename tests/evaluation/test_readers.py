from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import recall_score, roc_auc_score, roc_curve
from statsmodels.stats.inter_rater import aggregate_raters, cohens_kappa, fleiss_kappa
from statsmodels.stats.multitest import multipletests

from benchmarks.reader_studies import DESIGNS, GAIN, Design, simulate, synthetic_study
from cvrunner.cohort.ratings import MODEL, Reading
from cvrunner.evaluation.readers import MATCHED, ReaderResults
from cvrunner.evaluation.readers.matched_sensitivity import matched_sensitivities

SMALL = Design("small", readers=3, negatives=9, positives=7, is_graded=True)
SCORES = {
    "auroc": lambda labels, ratings, _: roc_auc_score(labels, ratings),
    "sensitivity": lambda labels, _, decisions: np.mean(decisions[labels]),
    "specificity": lambda labels, _, decisions: np.mean(~decisions[~labels]),
}


def study_of(seed=0, **design):
    return synthetic_study(np.random.default_rng(seed), replace(SMALL, **design), GAIN)


def by_the_book(study, conditions, metric):
    """Hillis's formulas, with each metric computed anew without each group. A condition is a list of readings."""

    def score(reading, without):
        kept = study.groups[reading.cases] != without
        return SCORES[metric](study.labels[reading.cases][kept], reading.ratings[0, kept], reading.decisions[0, kept])

    groups, r = study.groups.max() + 1, len(conditions[0])
    values = np.array([[[score(one, group) for group in range(-1, groups)] for one in each] for each in conditions])
    theta = values[..., 0]
    cov = (np.cov(values[..., 1:].reshape(2 * r, -1)) * (groups - 1) ** 2 / groups).reshape(2, r, 2, r)
    others = list(permutations(range(r), 2))
    cov2, cov3 = (np.mean([cov[i, j, i ^ flip, k] for i in (0, 1) for j, k in others]) for flip in (0, 1))
    ms_t = r * theta.mean(axis=1).var(ddof=1)
    ms_tr = np.sum((theta - theta.mean(axis=0) - theta.mean(axis=1)[:, None] + theta.mean()) ** 2) / (r - 1)
    error = ms_tr + r * max(cov2 - cov3, 0)
    df, difference = error**2 / (ms_tr**2 / (r - 1)), theta[1].mean() - theta[0].mean()
    half = stats.t.ppf(0.975, df) * np.sqrt(2 * error / r)
    signs = np.repeat([-1 / r, 1 / r], r)
    return {
        **{"difference": difference, "low": max(difference - half, -1), "high": min(difference + half, 1)},
        **{"F": ms_t / error, "degrees_of_freedom": df, "p": stats.f.sf(ms_t / error, 1, df)},
        "p_fixed_readers": stats.chi2.sf(difference**2 / (signs @ cov.reshape(2 * r, -1) @ signs), 1),
    }


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("design", [{}, {"share_read": 0.8, "cases_a_patient": 2}])  # one patient has both classes
def test_the_test_is_obuchowski_and_rockettes(design, has_model):
    study = study_of(3, has_model=has_model, **design)
    conditions = [list(each.values()) for each in study.readings.values()]
    if has_model:
        conditions.append([study.model_reading(each.cases) for each in conditions[0]])
    tests = ReaderResults(study).tests.set_index("metric")
    for metric in SCORES:
        expected = by_the_book(study, conditions, metric)
        assert tests.loc[metric, list(expected)].to_dict() == pytest.approx(expected)


def test_each_readers_results_are_those_of_its_own_cases():
    study = study_of(share_read=0.7)
    rows = ReaderResults(study).by_reader.set_index(["condition", "reader", "metric"])
    for reader, reading in study.readings["1"].items():
        labels = study.labels[reading.cases]
        recalls = recall_score(labels, reading.decisions[0], average=None)
        own = rows.loc["1", reader].loc[["auroc", "specificity", "sensitivity"]]
        assert list(own["estimate"]) == pytest.approx([roc_auc_score(labels, reading.ratings[0]), *recalls])
        wilson = stats.binomtest(round(recalls[1] * labels.sum()), labels.sum()).proportion_ci(method="wilson")
        assert list(own.loc["sensitivity", ["low", "high"]]) == pytest.approx(list(wilson))


def test_copies_of_a_case_within_its_group_add_no_certainty():
    study = study_of()
    count = len(study.labels)
    doubled = {
        condition: {
            reader: Reading(
                np.arange(2 * count), np.tile(each.ratings[:, order], 2), np.tile(each.decisions[:, order], 2)
            )
            for reader, each in readings.items()
            for order in [np.argsort(each.cases)]
        }
        for condition, readings in study.readings.items()
    }
    twice = replace(study, labels=np.tile(study.labels, 2), groups=np.tile(study.groups, 2), readings=doubled)
    for table in ("tests", "means", "agreement"):
        pd.testing.assert_frame_equal(getattr(ReaderResults(twice), table), getattr(ReaderResults(study), table))
    assert not ReaderResults(replace(twice, groups=np.arange(2 * count))).means.equals(ReaderResults(twice).means)


def test_the_repeats_of_a_cross_validation_are_scored_apart_and_not_as_an_ensemble():
    study = study_of(has_model=True)
    scores = np.random.default_rng(1).normal(study.labels, 1, (3, len(study.labels)))
    study = replace(study, model=replace(study.model, scores=scores, decisions=scores > 0.5))
    means = ReaderResults(study).means.set_index(["condition", "metric"])["estimate"]
    assert means[MODEL, "auroc"] == pytest.approx(np.mean([roc_auc_score(study.labels, each) for each in scores]))
    assert means[MODEL, "auroc"] != pytest.approx(roc_auc_score(study.labels, scores.mean(axis=0)))
    assert means[MODEL, "sensitivity"] == pytest.approx((scores[:, study.labels] > 0.5).mean())


@pytest.mark.parametrize("seed", range(4))
def test_the_models_sensitivity_is_read_off_its_curve_at_the_readers_specificity(seed):
    study = study_of(seed, has_model=True, negatives=30, positives=20, share_read=0.8)
    study = replace(study, model=replace(study.model, scores=study.model.scores.round(seed)))  # with and without ties
    weights = np.random.default_rng(seed).integers(0, 4, (50, 3)).astype(np.float32)
    for reading in study.readings["0"].values():
        labels, own = study.labels[reading.cases], weights[reading.cases, 0]
        false, true, _ = roc_curve(labels, study.model.scores[0, reading.cases], sample_weight=own)
        specificity, sensitivity = recall_score(labels, reading.decisions[0], average=None, sample_weight=own)
        expected = np.interp(1 - specificity + np.array([-1e-9, 1e-9]), false, true).mean()
        model, reader = matched_sensitivities(reading, study, weights)
        assert (model.estimate, reader.estimate) == pytest.approx((expected, sensitivity), abs=1e-6)


def test_agreement_is_fleisss_kappa_with_a_jackknife():
    study = study_of(readers=4)
    decisions = np.transpose([each.decisions[0, np.argsort(each.cases)] for each in study.readings["0"].values()])
    counts = aggregate_raters(decisions.astype(int))[0]
    left_out = [fleiss_kappa(np.delete(counts, case, axis=0)) for case in range(len(counts))]
    half = stats.t.ppf(0.975, len(counts) - 1) * np.std(left_out) * np.sqrt(len(counts) - 1)
    rows = ReaderResults(study).agreement.set_index(["condition", "metric"]).loc["0"]
    kappa = fleiss_kappa(counts)
    assert list(rows.loc["fleiss_kappa", ["estimate", "low"]]) == pytest.approx([kappa, kappa - half])
    alike = np.mean([decisions[:, j] == decisions[:, k] for j, k in permutations(range(4), 2)])
    assert rows.loc["observed_agreement", "estimate"] == pytest.approx(alike)


def test_weighted_kappa_is_of_the_cases_that_several_readers_rated():
    study = study_of(readers=2, negatives=30, share_read=0.8)
    rated = pd.DataFrame({name: pd.Series(each.ratings[0], each.cases) for name, each in study.readings["0"].items()})
    table = np.histogram2d(*rated.dropna().to_numpy().T, bins=np.arange(6))[0]
    # Fleiss's kappa pools the readers' margins, as Cohen's does of a symmetric table.
    expected = cohens_kappa(table + table.T, wt="quadratic").kappa
    rows = ReaderResults(study).agreement.set_index(["condition", "metric"])
    assert rows.loc[("0", "weighted_kappa"), "estimate"] == pytest.approx(expected)


def test_several_conditions_are_compared_in_pairs_under_holms_adjustment():
    study = study_of()
    study = replace(study, readings=study.readings | {"2": study_of(1).readings["1"]})
    tests = ReaderResults(study).tests.query("metric == 'auroc'")
    assert list(tests["condition"] + tests["reference"]) == ["10", "20", "21"]
    assert list(tests["p_holm"]) == pytest.approx(multipletests(tests["p"], method="holm")[1])
    tests = ReaderResults(replace(study, reference="2")).tests.query("metric == 'auroc'")
    assert list(tests["condition"] + tests["reference"]) == ["02", "12"]


def test_where_nothing_varies_there_is_no_p_value():
    study = study_of()
    tests = ReaderResults(replace(study, readings=dict.fromkeys("ab", study.readings["0"]))).tests
    assert (tests["difference"] == 0).all() and tests[["low", "p"]].isna().all(axis=None)
    assert tests["note"].str.contains("nothing varies").all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["partly crossed", "two cases a patient", "model, partly crossed"])
def test_intervals_cover_the_true_difference(name):
    (design,) = (each for each in DESIGNS if each.name == name)
    found = simulate(design, GAIN, studies=200, seed=100)
    assert found["covered"].between(90, 99).all() and (found["bias"][list(SCORES)].abs() < 0.015).all(), found
    if design.has_model:  # an ROC curve is concave, so reading it at a noisy specificity errs against the model
        assert -0.03 < found.loc[MATCHED, "bias"] < 0
