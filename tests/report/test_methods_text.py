"""The methods text, the captions and the checklist say only what a run did."""

from dataclasses import replace
from pathlib import Path

import pytest

from cvrunner.aggregation.rules import RULES
from cvrunner.config.loading import load_config
from cvrunner.report import figures
from cvrunner.report.contents import build_contents
from cvrunner.report.methods import methods_text
from cvrunner.report.methods.models import RULE_TEMPLATES, method_in_words
from cvrunner.report.results import analyse_run
from cvrunner.report.summary import summary_lines
from cvrunner.report.tables import all_tables
from cvrunner.runs.record import FindingRecord
from tests.report.conftest import PROBE, results_in
from tests.studies import clinical_table, read_table, run_tiny

STORED = Path(__file__).parents[1] / "stored/1c1b4aa"


@pytest.fixture(scope="module")
def six_arms():
    """A cross-validation with every kind of arm, rules that join two arms, and both jackknives."""
    return results_in(STORED / "binary")


@pytest.fixture(scope="module")
def bags():
    """A fixed split of bags, with searches and a learning curve."""
    return results_in(STORED / "bags")


@pytest.fixture(scope="module")
def one_arm(cohort, tmp_path_factory):
    """A frozen arm that is listed after one of columns, on the user's folds, which never hold three patients out."""
    root = tmp_path_factory.mktemp("one_arm")
    patients = read_table(clinical_table(cohort, root / "patients.csv"))[["patient"]]
    patients.assign(fold=[-1] * 3 + [0, 1, 2] * 4).to_csv(root / "folds.csv", index=False)
    settings = {
        "arms": [{"name": "clinical", "columns": ["age", "sex"]}, {"name": "frozen", **PROBE}],
        "methods": ["mean", "pair_mean", "stack"],
        "calibration": "affine",
        "splits": root / "folds.csv",
    }
    run_tiny(cohort, root / "run", backbones=[], patients=root / "patients.csv", report=False, **settings)
    return results_in(root / "run")


@pytest.fixture(scope="module")
def columns_only(cohort, tmp_path_factory):
    """A fixed split with one arm of columns, whose file of splits names no validation set."""
    root = tmp_path_factory.mktemp("columns_only")
    patients = read_table(clinical_table(cohort, root / "patients.csv"))[["patient"]]
    patients.assign(role=["train", "train", "test"] * 5).to_csv(root / "roles.csv", index=False)
    settings = {"arms": [{"name": "clinical", "columns": ["age"]}], "intensity": {"window": [10, 200]}}
    files = {"patients": root / "patients.csv", "splits": root / "roles.csv"}
    run_tiny(cohort, root / "run", "fixed-split", backbones=[], report=False, **files, **settings)
    return results_in(root / "run")


def paragraph(results, heading):
    return dict(methods_text(results))[heading]


def altered(results, images=None, config=None, **fields):
    """Returns the results of the same run, as if its image names, its config or its record had been these."""
    stored = results.stored
    settings = load_config(**config or {})
    fields["config"] = stored.record.config.model_copy(update={key: getattr(settings, key) for key in config or {}})
    table = stored.images.assign(image=images) if images else stored.images
    return analyse_run(replace(stored, record=stored.record.model_copy(update=fields), images=table))


def test_only_numbers_are_said_to_be_standardised(six_arms):
    text = paragraph(six_arms, "Arm clinical")
    assert "any numbers were standardised" in text
    assert "any categories were one-hot encoded and not scaled" in text
    assert text.count("standardised") == 1


def test_a_rule_without_results_is_not_described(one_arm, six_arms):
    assert {"pair_mean", "stack"} < set(one_arm.record.rules)
    assert set(one_arm.held_out["method"]) == {"mean"}
    text = paragraph(one_arm, "Calibration and aggregation")
    assert "probabilities by mean (mean of the calibrated image probabilities)." in text
    assert ("pair_mean" in text, "stack" in text, "Attention" in text) == (False, False, False)
    assert "pair_mean, stack and attention_anchored used the arms frozen and tuned." in paragraph(
        six_arms, "Calibration and aggregation"
    )


@pytest.mark.parametrize(
    ("images", "intensity", "said", "unsaid"),
    [
        (
            "ct.dcm",
            {"window": [-1000, 400]},
            "DICOM values were rescaled as their headers state. Rescaled values from -1000 to 400 were mapped",
            ["Stored", "NIfTI", "slice"],
        ),
        ("a.png", {"window": [10, 200]}, "Pixel values from 10 to 200 were mapped", ["escaled"]),
        ("ct.dcm#frame-0002", None, "lookup table or window", ["slice", "NIfTI"]),
        ("mr.nii.gz#coronal-0007", None, "Each coronal slice was one image. NIfTI values", ["DICOM", "lookup"]),
    ],
)
def test_the_scaling_of_intensities_follows_the_files(one_arm, images, intensity, said, unsaid):
    text = paragraph(altered(one_arm, images, {"intensity": intensity}), "Data")
    assert said in text
    assert [word for word in unsaid if word in text] == []


def test_calibration_is_described_as_it_was_fitted(one_arm, bags):
    affine, plain = (paragraph(each, "Calibration and aggregation") for each in (one_arm, bags))
    assert "shifted by an intercept" in affine
    assert "with each patient weighted equally" in affine
    assert "The regressions on columns were not calibrated." in affine
    assert [word for word in ("intercept", "weighted equally", "columns") if word in plain] == []


def test_arms_are_not_said_to_be_selected_where_there_was_one_candidate(hospitals):
    results = altered(results_in(hospitals), config={"select": "validation"})
    assert "the first one listed" in paragraph(results, "Calibration and aggregation")


def test_patients_who_are_never_held_out_are_counted(one_arm, six_arms):
    assert len(one_arm.predictions.ids) == 15 - 3
    assert "kept 3 patients in training throughout" in paragraph(one_arm, "Design")
    assert "each held-out patient was scored" in " ".join(summary_lines(one_arm))
    assert "throughout" not in paragraph(six_arms, "Design")


def test_a_validation_set_that_was_drawn_is_not_called_predefined(columns_only):
    assert paragraph(columns_only, "Design").startswith("We held out a predefined test set of 5 patients; the others")


def test_a_fixed_splits_learning_curve_has_no_folds_and_does_not_repeat_the_whole(bags):
    assert "repeated on about 70 % of the training patients" in paragraph(bags, "Design")
    assert "over folds" not in all_tables(bags)["backbones"].caption


def test_a_run_of_columns_alone_claims_no_step_that_needs_images(columns_only):
    contents = build_contents(columns_only, draw=False)
    checklist = [cell.text for _, row in contents.tables["checklist_report"].rows for cell in row[3:4]]
    introductions = [section.introduction for section in contents.main]
    said = " ".join([*(text for _, text in contents.methods), contents.tables["arms"].caption, *introductions])
    assert [word for word in ("8 bits", "temperature", "Pixels", "each method", "torch") if word in said] == []
    assert [place for place in checklist if any(word in place for word in ("aggregation", "and c", "Errors"))] == []


@pytest.mark.parametrize(
    ("study", "tests"),
    [
        ("six_arms", {"group jackknife", "combined t"}),
        ("bags", {"paired t", "DeLong"}),
        ("one_arm", {"combined t"}),
    ],
)
def test_the_text_names_the_tests_that_ran_and_no_other(request, study, tests):
    phrases = {
        "group jackknife": "blocks of patients",
        "combined t": "Welch and Satterthwaite",
        "paired t": "paired t-test",
        "DeLong": "compared with DeLong",
    }
    results = request.getfixturevalue(study)
    ran = set(results.comparisons["test"]) - {""}
    assert ran >= tests
    assert {test for test, phrase in phrases.items() if phrase in paragraph(results, "Comparisons")} == ran


def test_each_family_has_its_own_adjustment(six_arms):
    declared = [(("tuned", "mean"), ("frozen", "mean")), (("mil", "mean"), ("frozen", "mean"))]
    text = paragraph(altered(six_arms, primary_comparisons=declared), "Comparisons")
    assert "Within the declared family, intervals and p-values were adjusted by Bonferroni's method." in text
    assert "Within the exploratory family, intervals and p-values were adjusted by the single-step max-T" in text


def test_a_users_rule_keeps_its_authors_words(bags):
    rules = bags.record.rules
    theirs = replace(rules["mean"], description="an imagenet prior at one magnification", is_users=True)
    results = altered(bags, rules=rules | {"prior": theirs})
    assert method_in_words(results, "prior") == "an imagenet prior at one magnification"
    assert method_in_words(results, "mean") == "mean of the calibrated slide probabilities"


def test_every_rule_that_speaks_of_images_has_a_template():
    words = ("image", "magnification", "backbone")
    assert {rule.name for rule in RULES if any(word in rule.traits.description for word in words)} <= {*RULE_TEMPLATES}
    assert {*RULE_TEMPLATES} <= {rule.name for rule in RULES}


def test_a_finding_gets_the_studys_word_but_a_users_names_stay(bags):
    audit = [
        FindingRecord(check="Magnification mix", found=True, text="Magnification mix alone predicts the label."),
        FindingRecord(check="Patient columns", found=True, text="A column gives the label away: `magnification`."),
    ]
    first, second, *_ = altered(bags, config={"labels": {"magnification": "stain"}}, audit=audit).concerns
    assert (first.text, first.advice[:19]) == ("Stain mix alone predicts the label.", "Say so in the paper")
    assert (second.text, second.advice) == (audit[1].text, "")


def test_the_profiles_name_the_arm_that_they_show(one_arm):
    assert one_arm.primary_model == ("clinical", "mean")
    assert "from the arm frozen" in figures.RUN_FIGURES["profiles"][1](one_arm).caption
    assert "not the study's primary model" in all_tables(one_arm)["backbones"].caption


def test_the_profiles_keep_the_capitals_of_the_word_for_a_magnification(one_arm):
    results = altered(one_arm, config={"labels": {"magnification": "MRI sequence"}})
    assert figures.RUN_FIGURES["profiles"][1](results).figure.axes[-1].get_xlabel() == "MRI sequence"


def test_predictions_made_elsewhere_are_not_called_held_out(one_arm):
    imported = replace(one_arm, run=None)
    captions = [figures.PATIENT_FIGURES["confusion"][1](each).caption for each in (one_arm, imported)]
    assert ["held-out" in caption for caption in captions] == [True, False]
