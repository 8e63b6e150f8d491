"""Nothing that a fold fits depends on its held-out patients."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.targets.binary import Binary
from tests.bags import planted_bags, run_bags, write_cohort
from tests.outcomes import CONTINUOUS, OUTCOMES, SMALL, SURVIVAL, outcome_table, with_bags
from tests.studies import Quantile, clinical_table, copy_with_other_patients, fix_two_folds, run_tiny

LEARNED = ["mean", "hierarchical", "platt", "attention", "attention_anchored"]


@pytest.mark.parametrize("frozen", [False, True])
def test_held_out_pixels_and_labels_change_nothing_that_their_fold_fits(cohort, tmp_path, monkeypatch, frozen):
    copy_with_other_patients(cohort, fix_two_folds(cohort, monkeypatch), tmp_path / "data")

    def fitted(data, out):
        two = {"backbones": ["test_resnet", "test_convnext"], "select": "validation"}
        run_tiny(data, out, frozen=frozen, methods=[*LEARNED, "stack"], **two)
        folder = RunFolder(out)
        for fold in folder.record().folds:
            yield (
                [folder.weights(key) for member in fold.fits for key in member.values()],
                folder.fold_facts(fold.name) | {"logits": None},
                (out / "folds" / fold.name / "aggregators.safetensors").read_bytes(),
            )

    before, after = list(fitted(cohort, tmp_path / "a")), list(fitted(tmp_path / "data", tmp_path / "b"))
    assert before[0] == after[0]
    # The other fold trains on those patients, so there the change must show.
    assert all(old != new for old, new in zip(before[1], after[1], strict=True))


def test_held_out_bags_and_labels_change_nothing_that_their_fold_fits(tmp_path, monkeypatch):
    labels = np.arange(24) // 2 % 2
    bags = planted_bags(labels, sizes=(5, 20), share=0.2)
    search = {"trials": 2, "grace_epochs": 1, "learning_rate": [1e-3, 1e-2]}
    arms = [{"name": "mil", "epochs": 2, "max_bag_size": 8, "search": search}, {"name": "mean", "learner": "probe"}]

    def fitted(root, labels, bags):
        run_bags(root / "run", **write_cohort(root, labels, bags, slides_each=2), features=root / "uni", arms=arms)
        folder = RunFolder(root / "run")
        for fold in folder.record().folds:
            weights = [folder.weights(key) for member in fold.fits for key in member.values()]
            yield weights, fold.searches, folder.fold_facts(fold.name) | {"logits": None}

    before, run = list(fitted(tmp_path / "a", labels, bags)), read_run(RunFolder(tmp_path / "a/run"))
    monkeypatch.setattr(CrossValidation, "split", lambda *_: run.splits)
    held_out = np.isin(
        np.arange(24) // 2, run.splits.query("fold == 0 and role == 'test'")["patient"].str[1:].astype(int)
    )
    others = [50 * bag[:3].astype(np.float32) + 0.1 if out else bag for bag, out in zip(bags, held_out, strict=True)]
    after = list(fitted(tmp_path / "b", labels ^ held_out, others))
    assert before[0] == after[0]
    assert all(old != new for old, new in zip(before[1], after[1], strict=True))


def test_distinct_patients_with_random_labels_score_at_chance(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for patient, label in enumerate(random.permutation(80) % 2):
        look = random.integers(30, 226, (3, 3, 3)).repeat(12, 0).repeat(12, 1)
        for image in range(3):
            picture = Image.fromarray((look + random.integers(-9, 10, look.shape)).astype(np.uint8))
            picture.save(tmp_path / f"data/SOB_{'BM'[label]}_A-00-{patient}-40-{image}.png")
    run_tiny(tmp_path / "data", tmp_path / "run", frozen=True, probe_c=100, backbones=["resnet18"], methods=LEARNED)

    results = analyse_run(read_run(RunFolder(tmp_path / "run")))
    assert results.metrics.query("metric == 'auroc'")["estimate"].between(0.3, 0.7).all()
    assert any("no better than a constant prediction" in warning for warning in results.warnings)
    # A leak would show: the members know their own training patients by heart.
    stored = results.run.stored
    key = stored.record.folds[0].fits[0]["resnet18"]
    seen = stored.images["patient"].isin(stored.splits.query("fold == 0 and inner == 0 and role == 'train'")["patient"])
    logits = RunFolder(tmp_path / "run").logits(key, stored.images["pixel_hash"], Binary())
    assert roc_auc_score(stored.images["label"][seen], logits[seen]) > 0.99


def test_held_out_patients_change_no_column_model_threshold_or_share(cohort, tmp_path, monkeypatch):
    held_out = fix_two_folds(cohort, monkeypatch)
    copy_with_other_patients(cohort, held_out, tmp_path / "data")
    clinical = {"name": "clinical", "columns": ["age", "sex"]}
    arms = [clinical, clinical | {"name": "both", "backbone": "test_resnet", "frozen": True}]
    settings = {"calibration": "affine", "operating_point": "youden", "learning_curve": [0.6], "rules": [Quantile()]}

    def fitted(data, out, changed):
        run_tiny(
            data,
            out,
            backbones=[],
            arms=arms,
            patients=clinical_table(cohort, out.with_suffix(".csv"), changed),
            **settings,
        )
        folder = RunFolder(out)
        for fold in sorted([*folder.record().folds, *folder.record().curve_folds], key=lambda fold: fold.fold):
            arrays = (out / "folds" / fold.name / "aggregators.safetensors").read_bytes()
            yield folder.fold_facts(fold.name) | {"logits": None, "arrays": arrays}

    before, after = list(fitted(cohort, tmp_path / "a", ())), list(fitted(tmp_path / "data", tmp_path / "b", held_out))
    assert before[:2] == after[:2]
    assert all(before[2][key] != after[2][key] for key in ("columns", "stacks", "intercepts", "thresholds"))


def test_held_out_patients_change_no_cut_point_or_recalibration_of_grades(tmp_path, monkeypatch):
    random, grades = np.random.default_rng(0), np.arange(36) % 3
    bags = [random.normal(grade, 2, (1, 8)) for grade in grades]

    def fitted(root, grades, bags):
        cohort = write_cohort(root, grades, bags) | {"features": root / "uni"}
        run_bags(root / "run", **cohort, frozen=True, outcome="ordinal", methods=["recalibrated"])
        folder = RunFolder(root / "run")
        for fold in folder.record().folds:
            arrays = (root / "run/folds" / fold.name / "aggregators.safetensors").read_bytes()
            yield folder.fold_facts(fold.name)["thresholds"], folder.fold_facts(fold.name)["intercepts"], arrays

    before, splits = list(fitted(tmp_path / "a", grades, bags)), RunFolder(tmp_path / "a/run").splits()
    monkeypatch.setattr(CrossValidation, "split", lambda *_: splits)
    held_out = np.isin(np.arange(36), splits.query("fold == 0 and role == 'test'")["patient"].str[1:].astype(int))
    others = [bag + 5 * out for bag, out in zip(bags, held_out, strict=True)]
    after = list(fitted(tmp_path / "b", np.where(held_out, 2 - grades, grades), others))
    assert before[0] == after[0]
    assert all(old != new for old, new in zip(before[1], after[1], strict=True))


@pytest.mark.parametrize("kind", OUTCOMES)
def test_held_out_patients_change_no_baseline_hazard_label_scale_penalty_or_cut_point(tmp_path, monkeypatch, kind):
    def fitted(root, table):
        arms = [{"name": "mil", "epochs": 1}, {"name": "clinical", "columns": ["marker", "sex"]}]
        arms.append({"name": "both", "learner": "probe", "features": root / "bags", "columns": ["age"]})
        settings = with_bags(table, root) | SMALL | OUTCOMES[kind] | {"arms": arms, "learning_curve": [0.6]}
        folder = RunFolder(cvrunner.cross_validate(out=root / "run", **settings).path)
        for fold in sorted([*folder.record().folds, *folder.record().curve_folds], key=lambda fold: fold.fold):
            keys = [key for member in fold.fits for key in member.values()]
            yield folder.fold_facts(fold.name) | {
                "logits": None,
                "fits": [(folder.weights(key), folder.fit_facts(key).get("penalty")) for key in keys],
                "arrays": (root / "run/folds" / fold.name / "aggregators.safetensors").read_bytes(),
            }

    table = outcome_table(66)
    before, splits = list(fitted(tmp_path / "a", table)), RunFolder(tmp_path / "a/run").splits()
    monkeypatch.setattr(CrossValidation, "split", lambda *_: splits)
    held_out = table["patient"].isin(splits.query("fold == 0 and role == 'test'")["patient"])
    others = table.assign(days=table["days"] // 3 + 1, dead=1 - table["dead"], size=3 * table["size"], marker=9, age=20)
    after = list(fitted(tmp_path / "b", table.mask(held_out, others, axis=0)))
    assert before[:2] == after[:2]
    assert all(
        before[2][key] != after[2][key] for key in ("fits", "intercepts", "columns", "stacks", "thresholds", "arrays")
    )


@pytest.mark.slow
def test_held_out_patients_change_nothing_that_a_benchmark_fits_for_their_fold(tmp_path):
    def fitted(root, table):
        arms = [{"name": name, "learner": name, "epochs": 1} for name in ("mean_pool", "max_pool", "clam", "transmil")]
        arms += [
            {"name": "probe", "learner": "probe", "merge_bags": True},
            {"name": "joint", "joint": True, "epochs": 1},
        ]
        targets = ["dead", {"label_column": "sex", "positive": "f"}, SURVIVAL | {"name": "time"}, CONTINUOUS]
        settings = with_bags(table, root, each=2) | SMALL | {"arms": arms, "splits": tmp_path / "folds.csv"}
        run = cvrunner.cross_validate(out=root / "run", targets=targets, **settings | {"folds": None, "repeats": None})
        for folder in (RunFolder(root / "run/targets" / name) for name in run.targets):
            yield [
                (
                    folder.fold_facts(fold.name) | {"logits": None},
                    [folder.weights(key) for member in fold.fits for key in member.values()],
                )
                for fold in folder.record().folds
            ]

    table = outcome_table(66).assign(fold=np.arange(66) // 22)
    table[["patient", "fold"]].to_csv(tmp_path / "folds.csv", index=False)
    others = table.assign(
        days=table["days"] // 3 + 1, dead=1 - table["dead"], size=3 * table["size"], marker=9, sex="F"
    )
    before, after = (
        list(fitted(tmp_path / "a", table)),
        list(fitted(tmp_path / "b", table.mask(table["fold"] == 0, others, axis=0))),
    )
    assert len(before) == 4
    for (same, changed, _), (still, now, _) in zip(before, after, strict=True):
        assert same == still
        assert not set(changed[1][6:]) & set(now[1][6:])  # of the member that trains on those patients
