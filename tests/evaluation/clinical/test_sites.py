import numpy as np
import pytest
from scipy.stats import ttest_1samp
from sklearn.metrics import roc_auc_score

from cvrunner.evaluation.clinical.subgroups import sites_table
from tests.evaluation.clinical.scored import BINARY, GRADES, NET, data_of, drawn, ends


def by_site(labels, p, sites, target=BINARY):
    data = data_of(labels, p, target=target)
    return sites_table(data, data.ids.assign(hospital=sites).loc[data.ids.index.repeat(2)], "hospital", [NET])


@pytest.mark.parametrize("target", [BINARY, GRADES])
def test_sites_their_mean_spread_and_gap_match_scikit_learn_and_leave_out_a_site_of_one_class(target):
    (labels, p), sites = drawn(160, target), np.repeat(["A", "B", "C", "D"], 40)
    labels[sites == "D"] = 1
    labels[sites == "C"] = labels[sites == "C"][::-1]
    table = by_site(labels, p, sites, target)
    own = [roc_auc_score(labels[sites == site], p[sites == site], multi_class="ovr") for site in "ABC"]
    pooled, aurocs = roc_auc_score(labels, p, multi_class="ovr"), table.query("metric == 'auroc'")

    assert aurocs["estimate"][:4].tolist() == pytest.approx([*own, np.nan], nan_ok=True)
    low, high = ttest_1samp(own, 0).confidence_interval()
    assert ends(aurocs, scope="mean") == pytest.approx((np.mean(own), low, min(high, 1)))
    assert ends(aurocs, scope="spread") == pytest.approx((np.std(own, ddof=1), min(own), max(own)))
    assert ends(aurocs, scope="pooled")[0] == pytest.approx(pooled)
    assert ends(aurocs, scope="gap")[0] == pytest.approx(pooled - np.mean(own))
    notes = table.query("scope == 'mean'").set_index("metric")["note"]
    assert (notes["auroc"], notes["brier"]) == ("leaves out 1 of 4 sites, where it is undefined", "")


def test_sites_that_agree_by_luck_keep_their_own_uncertainty():
    labels, p = drawn(30)
    table = by_site(np.tile(labels, 2), np.tile(p, 2), np.repeat(["A", "B"], 30)).query("metric == 'auroc'")
    (estimate, own, _), (_, low, _) = ends(table, site="A"), ends(table, scope="mean")
    assert estimate - low == pytest.approx((estimate - own) / np.sqrt(2))


def test_the_gaps_interval_is_as_wide_as_a_jackknifes():
    (labels, p), sites = drawn(80), np.repeat(["A", "B"], 40)
    p = np.where(sites == "A", p**3, p)

    def auroc(kept):
        return np.mean(p[kept & (labels == 1), None] > p[kept & (labels == 0)])

    gaps = [auroc(kept) - np.mean([auroc(kept & (sites == site)) for site in "AB"]) for kept in ~np.eye(80, dtype=bool)]
    _, low, high = ends(by_site(labels, p, sites), scope="gap")
    assert (high - low) / 2 == pytest.approx(1.99 * np.sqrt(79 * np.var(gaps)), rel=0.1)


def test_sites_that_each_hold_one_class_still_have_a_sensitivity():
    table = by_site([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.8], list("AABB"))
    assert np.isnan(ends(table, scope="mean", metric="auroc")[0])
    assert ends(table, scope="mean", metric="sensitivity")[0] == 1
