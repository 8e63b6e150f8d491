"""A user's own splits, in each form that people save them."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.own import OwnSplits
from cvrunner.splits.own.files import SplitFiles
from cvrunner.splits.own.matching import IdColumns
from cvrunner.targets.binary import Binary

NAMES = sorted(["007", "7", "1e3", "NA", "=1", *(f"p{n:02}" for n in range(19))])
PATIENTS = pd.DataFrame({"patient": NAMES, "group": [f"g{n // 2}" for n in range(24)], "label": np.arange(24) % 2})
SLIDES = pd.DataFrame(
    [(name, f"S{n}-DX{dx}.4f1e-9a") for n, name in enumerate(NAMES) for dx in (1, 2)], columns=["patient", "slide"]
)
FOLD = np.repeat([0, 1, 2], 8)
FOLDS = pd.DataFrame({"Patient": NAMES, "Fold": np.array(["fold 1", "Fold 2", "fold 10"])[FOLD]})
ROLE = np.repeat(["train", "validation", "test"], [12, 4, 8])
EARLIER = CrossValidation(3, 2, 3, 0).split(PATIENTS, Binary())
WHO = PATIENTS[["patient"]]


@pytest.fixture
def scheme(tmp_path):
    def scheme(files, design="cv", **options):
        """`files` is one table, or the content of each file of a folder."""
        for name, content in (files if isinstance(files, dict) else {"splits.csv": files}).items():
            (tmp_path / name).write_bytes(as_csv(content) if isinstance(content, pd.DataFrame) else content.encode())
        path = tmp_path if isinstance(files, dict) else tmp_path / "splits.csv"
        names = IdColumns(SLIDES.assign(image="wsi/" + SLIDES["slide"] + ".svs"))
        return OwnSplits(SplitFiles([path], **options), names, design, 2, FixedSplit(0.6, 0.2, 1))

    return scheme


@pytest.fixture
def read(scheme):
    return lambda *arguments, **options: scheme(*arguments, **options).split(PATIENTS, Binary())


def held_out_in(splits):
    """Each patient's fold in each repeat, or -1."""
    tested = splits.query("role == 'test' and inner == 0").pivot(index="repeat", columns="patient", values="fold")
    return tested.reindex(columns=NAMES, fill_value=-1).to_numpy().tolist()


def patients(mask):
    return list(np.array(NAMES)[mask])


def slides(mask):
    return SLIDES.loc[np.repeat(mask, 2), "slide"].tolist()


def ragged(**columns):
    return pd.DataFrame({role: pd.Series(ids) for role, ids in columns.items()}).to_csv()


def roles_in(fold):
    return np.select([fold == FOLD, (fold + 1) % 3 == FOLD], ["test", "val"], "train")


def test_an_earlier_runs_splits_come_back_as_they_were(read):
    fixed = FixedSplit(0.5, 0.25, 0).split(PATIENTS, Binary())
    pd.testing.assert_frame_equal(read(EARLIER.sample(frac=1, random_state=0)), EARLIER)
    pd.testing.assert_frame_equal(read(fixed, "fixed-split"), fixed)


FORMS_OF_FOLDS = {
    "a row an image": pd.concat([FOLDS, FOLDS]),
    "kfold": WHO.assign(kfold=FOLD.astype(float)),
    "split": WHO.assign(Split=FOLD + 1),
    "letters": WHO.assign(cv_fold=np.array(list("ABC"))[FOLD]),
    "by slide": pd.DataFrame({"slide_id": SLIDES["slide"] + ".svs", "fold": np.repeat(FOLD, 2)}),
    "by path": pd.DataFrame({"image": "WSI\\" + SLIDES["slide"], "fold": np.repeat(FOLD, 2)}),
    "a row a fold and patient": pd.concat(WHO.assign(fold=k, split=roles_in(k)) for k in range(3)),
    "a column a fold": WHO.assign(**{f"fold_{k}": roles_in(k) for k in range(3)}),
    "a column a fold, of marks": WHO.assign(**{f"Fold {k}": k == FOLD for k in range(3)}),
    "a column a fold, marking training": WHO.assign(**{f"split{k}": (k != FOLD) * 1 for k in range(3)}),
    "a file a fold": {f"fold{k + 9}.csv": WHO.assign(set=roles_in(k)) for k in range(3)},
    "a list a fold": {f"fold{k}.txt": "\n".join(patients(k == FOLD)) for k in range(3)},
    "two lists a fold": {
        f"{role}_{k}.csv": WHO[(k == FOLD) == (role == "val")] for k in range(3) for role in ("train", "val")
    },
    "CLAM": {
        **{
            f"splits_{k}.csv": ragged(**{r: slides(roles_in(k) == r) for r in ("train", "val", "test")})
            for k in range(3)
        },
        **dict.fromkeys(("splits_0_bool.csv", "splits_0_descriptor.csv"), ",train,val,test\nLUAD,4,4,4"),
    },
    "STAMP": {
        "splits.json": json.dumps(
            {
                "splits": [
                    {"train_patients": patients(k != FOLD), "test_patients": patients(k == FOLD)} for k in range(3)
                ]
            }
        )
    },
    "nnU-Net": {
        "splits_final.json": json.dumps([{"train": slides(k != FOLD), "val": slides(k == FOLD)} for k in range(3)])
    },
}


@pytest.mark.parametrize("form", FORMS_OF_FOLDS)
def test_every_form_of_folds_gives_the_same_splits(read, form):
    splits = read(FORMS_OF_FOLDS[form])
    assert held_out_in(splits) == [FOLD.tolist()]
    assert (splits.query("role != 'test'").groupby(["fold", "patient"])["role"].nunique() == 2).all()


FORMS_OF_ROLES = {
    "role": WHO.assign(role=ROLE),
    "split": WHO.assign(Split=ROLE).replace("validation", "Validate"),
    "fold": WHO.assign(fold=ROLE).replace("validation", "val"),
    "beside folds": WHO.assign(kfold=FOLD, subset=ROLE),
    "CLAM": ragged(train=slides(ROLE == "train"), val=slides(ROLE == "validation"), test=slides(ROLE == "test")),
    "CLAM's marks": pd.get_dummies(pd.Series(np.repeat(ROLE, 2), SLIDES["slide"].tolist())).to_csv(),
    "three lists": {f"{role}.txt": "\r\n".join(patients(role == ROLE)) for role in set(ROLE)},
}


@pytest.mark.parametrize("form", FORMS_OF_ROLES)
def test_every_form_of_one_split_gives_the_same_roles(read, form):
    assert read(FORMS_OF_ROLES[form], "fixed-split")["role"].tolist() == ROLE.tolist()


@pytest.mark.parametrize("cells", [("train", "test"), ("train", "val"), (-1, 0)])
def test_a_split_in_two_gets_its_validation_groups_from_the_training_set(scheme, cells):
    own = scheme(WHO.assign(split=np.where(ROLE == "test", cells[1], cells[0])), "fixed-split")
    splits = own.split(PATIENTS, Binary())
    assert ((splits["role"] == "test") == (ROLE == "test")).all()
    assert (splits.groupby("group")["role"].nunique() == 1).all()
    assert "4 patients of its training set became one" in own.check(PATIENTS, Binary())[-1]


@pytest.mark.parametrize("folds", [[0, 1, 2, -1], [0, -1, 1, -1]])
def test_minus_one_is_always_in_training_as_in_scikit_learn(read, folds):
    fold = np.repeat(folds, 6)
    splits = read(WHO.assign(fold=fold))
    for number, (_, test) in enumerate(PredefinedSplit(fold).split()):
        assert set(splits.query(f"fold == {number} and role == 'test'")["patient"]) == set(patients(test))
    assert set(splits.loc[splits["patient"].isin(patients(fold == -1)), "role"]) == {"train"}
    pd.testing.assert_frame_equal(read(splits), splits)
    pd.testing.assert_frame_equal(read(WHO.assign(fold=np.where(fold < 0, "Train", fold))), splits)


def test_repeats_may_be_columns_or_follow_one_another(read):
    both = [FOLD.tolist(), np.roll(FOLD, 4).tolist()]
    assert held_out_in(read(WHO.assign(repeat_1=both[0], repeat_2=both[1]))) == both
    tests = [np.array(each) == k for each in both for k in range(3)]
    assert (
        held_out_in(read(WHO.assign(**{f"fold{n}": np.where(own, "test", "train") for n, own in enumerate(tests)})))
        == both
    )


def test_what_the_file_has_beyond_the_cohort_or_the_run_uses_is_noted(scheme):
    table = pd.concat([WHO.assign(fold=FOLD, split=ROLE), pd.DataFrame([{"patient": "x", "fold": 0, "split": "test"}])])
    assert scheme(table).check(PATIENTS, Binary()) == [
        "The splits follow the column `fold`, and not split. See --fold-column.",
        "splits.csv names 1 id that the cohort lacks: x.",
    ]


def test_one_of_several_columns_can_be_named(read):
    table = WHO.assign(kfold=FOLD[::-1], cv_fold=FOLD)
    with pytest.raises(InputError, match="any of kfold, cv_fold may give the fold"):
        read(table)
    assert held_out_in(read(table, fold_column="cv_fold")) == [FOLD.tolist()]


@pytest.mark.parametrize("seed", range(40))
def test_random_folds_in_any_dialect_come_back_or_a_cut_is_refused(read, seed):
    draw = random.Random(seed)
    fold = np.repeat(draw.sample([0, 1, 2] * 3 + draw.choices([-1, 0, 1, 2], k=3), 12), 2)
    table = SLIDES.assign(fold=np.repeat(fold, 2)).sample(frac=1, random_state=seed)
    if cut := seed % 4 == 0:
        table.iloc[0, 2] = draw.choice([each for each in range(-1, 3) if each != table.iloc[0, 2]])
    table = table.drop(columns=draw.choice(["patient", "slide"])).astype({"fold": draw.choice([int, float])})
    text = table.to_csv(
        sep=draw.choice(",;\t|"),
        quoting=draw.choice([0, 1, 2]),
        lineterminator=draw.choice(["\n", "\r\n", "\r"]),
        index=seed % 2,
    )
    if cut:
        with pytest.raises(InputError, match="is cut"):
            read(text)
    else:
        assert held_out_in(read(text)) == [fold.tolist()]


def with_last(*cells):
    return WHO.assign(fold=[*FOLD[: -len(cells)], *cells])


@pytest.mark.parametrize(
    ("table", "design", "message"),
    [
        (pd.concat([FOLDS, FOLDS[:1].assign(Fold="fold 2")]), "cv", r"patient 007 is cut.*\(row 2, row 26\)"),
        (FOLDS.assign(Fold=np.roll(FOLDS["Fold"], 1)), "cv", "group g0 is cut"),
        (with_last(2, -1), "cv", "group g11 is cut"),
        (FOLDS[1:], "cv", "are missing, everywhere or in places: 007"),
        (FOLDS.replace("007", "0007"), "cv", "(?s)not in the cohort: 0007.*'0007' and '007'"),
        (FOLDS.assign(Fold=1), "cv", "at least two"),
        (with_last("", ""), "cv", "blank in row 24, 25. Give each patient a fold"),
        (with_last("NA", "NA"), "cv", "blank in row 24, 25"),
        (with_last("test", "test"), "cv", r"has 'test' beside its folds \(row 24, 25\)"),
        (with_last("external", "external"), "cv", "has 'external' beside its folds"),
        (with_last("~2", "~2"), "cv", "has '~2' beside its folds"),
        (with_last(-2, -2), "cv", "has '-2' beside its folds"),
        (WHO.assign(fold=ROLE), "cv", "holds one split.*Use fixed-split"),
        (WHO.assign(fold0=roles_in(0), fold1=roles_in(1), fold2=roles_in(0)), "cv", "their test sets overlap"),
        (WHO.assign(age=50), "cv", "needs a header row with patient and fold.*found: patient, age"),
        (FOLDS, "fixed-split", "holds 3 splits"),
        (WHO.assign(split=ROLE).replace("validation", "extra"), "fixed-split", "'extra'"),
        (
            ragged(train=slides(FOLD < 2), test=slides(FOLD == 2) + slides(FOLD == 0)[:1]),
            "cv",
            "1 patient is in both train and test: 007",
        ),
        (EARLIER, "fixed-split", "holds 18 splits"),
        (EARLIER.assign(role=EARLIER["role"].mask(EARLIER.index == 0, "held")), "cv", "see row 2"),
        (EARLIER.assign(role=EARLIER["role"].replace("train", "validation")), "cv", "These are not: 007"),
        ({"splits.json": '{"folds": 3}'}, "cv", "must hold a list of splits"),
        ({"splits.json": "[" * 9999}, "cv", "Cannot read"),
    ],
)
def test_a_faulty_split_is_refused_with_the_cause(read, table, design, message):
    with pytest.raises(InputError, match=message):
        read(table, design)
