import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from cvrunner.evaluation.clinical.subgroups import subgroups_table
from cvrunner.evaluation.predictions import Predictions, with_decisions
from tests.evaluation.clinical.scored import BINARY, GRADES, NET, data_of, drawn, ends, table_of


def divided(values, name="age", threshold=0.5):
    labels, p = drawn(len(values))
    data = Predictions.of(with_decisions(table_of(labels, p).assign(threshold=threshold), BINARY))
    columns = data.ids.assign(**{name.lower(): values})[::-1]
    return subgroups_table(data, columns, [name], [NET]), labels, p


def sizes(table):
    return dict(table[["subgroup", "patients"]].to_numpy())


def test_each_subgroup_has_its_counts_and_scikit_learns_scores_and_blanks_are_one():
    sex = np.array(["F"] * 60 + ["M"] * 14 + [None, "", "NA", "unknown"])
    table, labels, p = divided(sex, "Sex", 0.3)
    assert sizes(table) == {"F": 60, "M": 14, "(missing)": 4}
    assert ends(table, subgroup="M", metric="auroc")[0] == pytest.approx(roc_auc_score(labels[60:74], p[60:74]))
    assert ends(table, subgroup="F", metric="sensitivity")[0] == pytest.approx(recall_score(labels[:60], p[:60] >= 0.3))
    assert set(table.dropna(subset="threshold")[["metric", "threshold"]].itertuples(index=False, name=None)) == {
        ("sensitivity", 0.3),
        ("specificity", 0.3),
    }
    first = table.drop_duplicates("subgroup")
    assert first["too_small"].tolist() == [False, True, True]
    assert first["label_positive"].tolist() == [labels[:60].sum(), labels[60:74].sum(), labels[74:].sum()]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*map(str, range(50, 80)), ">89", ">89"], {"< 60": 10, "60 to < 70": 10, "≥ 70": 10, ">89": 2}),
        ([f"{n},5" for n in range(9)], {"< 3.5": 3, "3.5 to < 6.5": 3, "≥ 6.5": 3}),
        (["0"] * 30 + list("1234567"), {"< 1": 30, "≥ 1": 7}),
        (["Male", "male ", "Male", "MALE", "Female", "Female"], {"Female": 2, "Male": 4}),
        ([*(f"{n}00" for n in range(4, 10)), "1,100", "1,200", "1,300"], {"< 700": 3, "700 to < 1100": 3, "≥ 1100": 3}),
        (["10", "2", "1"] * 3, {"1": 3, "2": 3, "10": 3}),
    ],
)
def test_numbers_are_cut_into_thirds_and_a_few_codes_are_not(values, expected):
    assert list(sizes(divided(values)[0]).items()) == list(expected.items())


def test_a_column_of_names_is_not_listed():
    table = divided([f"Person {letter}" for letter in "ABCDEFGH"], "who")[0]
    assert "Person" not in table.to_csv()
    assert set(table["patients"]) == {8}


def test_several_classes_and_a_subgroup_of_one_patient():
    labels, p = drawn(61, GRADES)
    data = data_of(labels, p, target=GRADES)
    table = subgroups_table(data, data.ids.assign(side=["left"] * 60 + ["right"]), ["side"], [NET])
    macro = roc_auc_score(labels[:60], p[:60], multi_class="ovr")
    assert ends(table, subgroup="left", metric="auroc")[0] == pytest.approx(macro)
    assert (table.loc[table["estimate"].isna(), "note"] != "").all()
