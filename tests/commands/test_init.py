import json
import re
from pathlib import Path

import pandas as pd
import pytest
from jsonschema import Draft202012Validator
from PIL import Image

from cvrunner.commands.init import InitOptions, init
from cvrunner.config.loading import SCHEMA, load_config
from cvrunner.config.yaml_file import read_yaml
from tests.studies import invoke


@pytest.mark.parametrize(
    ("alternatives", "outcome"),
    [("leave_one_out|outcome|classes", "binary"), ("splits|group_by|positive|operating_point", "ordinal")],
)
def test_init_writes_a_config_whose_commented_keys_are_valid_too(tmp_path, alternatives, outcome):
    path = tmp_path / "mine.yaml"
    assert [invoke("init", path).exit_code for _ in range(2)] == [0, 2]
    assert load_config(path).frozen
    text = re.sub(rf"(?m)^(backbones:|  - |# ({alternatives}):).*", "", path.read_text())
    path.write_text(re.sub(r"(?m)^# (?=[a-z_]+:|  -)", "", text))
    uncommented = load_config(path)
    assert (uncommented.outcome, len(uncommented.primary_comparisons), len(uncommented.arms)) == (outcome, 1, 3)
    if outcome == "binary":
        assert uncommented.positive == ["tumour"]


def written(tmp_path, table, **options):
    """Returns the config that init writes for a table, its text, and what init printed."""
    if not isinstance(table, Path):
        pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
        table = tmp_path / "t.csv"
    lines = init(path := tmp_path / "c.yaml", InitOptions(table, **options))
    Draft202012Validator(json.loads(SCHEMA.read_text())).validate(read_yaml(path))
    assert path.read_text().startswith(f"# yaml-language-server: $schema={SCHEMA.as_uri()}\n")
    return load_config(path), path.read_text(), "\n".join(lines)


TABLE = {"Patient ID": [f"p{each}" for each in range(20)], "Age": range(50, 70)}
TIMES = [100 * (1 + each) for each in range(20)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Dx": ["Tumour", "tumour", "Tumour", "normal"] * 5}, {"label_column": "Dx", "positive": ["Tumour"]}),
        ({"label": [0, 1] * 10}, {"outcome": "binary", "positive": []}),
        ({"label": ["a: #b", "no"] * 10}, {"positive": ["a: #b"]}),
        ({"KL grade": [0, 1, 2, 3, "NA"] * 4}, {"outcome": "ordinal", "blank_labels": "exclude"}),
        ({"subtype": list("abcd") * 5}, {"outcome": "multiclass"}),
        ({"target": TIMES}, {"outcome": "continuous"}),
        ({"labels": ["No Finding", "No Finding", "Mass|Edema", "Mass"] * 5}, {"positive": ["Mass"]}),
        (
            {
                "rfs_days": TIMES,
                "recurred": [0, 1] * 10,
                "os_days": TIMES,
                "death": [0, 1] * 10,
                "site": ["a", "b"] * 10,
            },
            {"outcome": "survival", "time_column": "os_days", "event_column": "death", "horizon": "2 years"},
        ),
    ],
)
def test_the_outcome_is_guessed_and_kept_out_of_the_predictors(tmp_path, columns, expected):
    config, text, output = written(tmp_path, TABLE | columns)
    assert config.model_dump(include=set(expected)) == expected
    assert (config.patient_column, config.arms[0].columns) == ("Patient ID", ["Age"])
    assert all(re.search(rf"(?m)^{key}: .*# GUESS", text) for key in expected if key in config.model_fields_set)
    assert "\nCohort: " in output


def test_images_are_found_and_each_knee_keeps_its_label(tmp_path):
    (tmp_path / "pictures").mkdir()
    table = {"file": [f"{each}.png" for each in range(8)], "subject": list("aabbccdd"), "side": list("LR") * 4}
    for name in table["file"]:
        Image.new("L", (8, 8)).save(tmp_path / "pictures" / name)
    config, _, output = written(tmp_path, table | {"oa": [0, 1] * 4}, label_column="OA")
    assert (config.image_column, config.image_root, config.unit) == ("file", tmp_path / "pictures", ["side"])
    assert "\nCohort: 8 images" in output


@pytest.mark.parametrize(
    ("table", "open_keys"),
    [
        ({"image": ["a.png", "b.png"], "label": [0, 1]}, ["patient_column", "image_root"]),
        ({"case_id": [1, 2], "slide_id": ["a", "b"], "months": [3, 9], "censorship": [0, 1]}, ["event", "features"]),
        (TABLE, ["label_column"]),
    ],
)
def test_what_cannot_be_guessed_is_left_to_do(tmp_path, table, open_keys):
    _, text, output = written(tmp_path, table)
    assert re.findall(r"(?m)^# (\w+): .*# TO DO", text) == open_keys
    assert "Settle each TO DO" in output


def test_a_pattern_never_takes_in_a_column_that_was_left_out(tmp_path):
    many = {f"{prefix}_{each}": range(20) for prefix in ("ct", "pet") for each in range(20)}
    config, *_ = written(tmp_path, TABLE | many | {"pet_relapse": [0, 1] * 10, "label": [0, 1] * 10})
    assert config.arms[0].columns == ["Age", "ct_*", *(f"pet_{each}" for each in range(20))]


def test_a_title_and_semicolons_change_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("Our cohort, 2024;;\n\nPID;Size;Class\n1;2,5;yes\n;;\n2;3,5;no\n")
    config, *_ = written(tmp_path, tmp_path / "t.csv")
    assert (config.patient_column, config.label_column, config.arms[0].columns) == ("PID", "Class", ["Size"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "."], "is a folder"),
        (["--data", "nowhere.csv"], "nowhere.csv"),
        (["--label-column", "dx"], "Name it with --data"),
        (["--data", "t.csv", "--label-column", "agee"], "Did you mean 'Age'"),
    ],
)
def test_bad_input_writes_no_config(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TABLE).to_csv("t.csv", index=False)
    result = invoke("init", *flags)
    assert (result.exit_code, message in result.stderr, Path("cvrunner.yaml").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("table", "expected", "printed"),
    [
        ("acdc/volumes.csv", {"mask_column": "mask", "sequence_column": "phase"}, "100 scans, 100 patients"),
        ("rotterdam-gbsg/rotterdam.csv", {"time_column": "dtime", "event_column": "death"}, "1,272 with an event"),
        ("tcga-kidney/slides.csv", {"time_column": "os_days", "image_column": "slide"}, "# features: FOLDER"),
        ("tables/nih_cxr14.csv", {"label_column": "Finding Labels", "label_separator": "|"}, "508 ids"),
        ("tables/cbis_mass_train.csv", {"label_column": "pathology", "image_column": "image file path"}, "TO DO"),
    ],
)
def test_real_tables(real_data, tmp_path, table, expected, printed):
    config, _, output = written(tmp_path, real_data / table)
    assert config.model_dump(include=set(expected)) == expected
    assert printed in output
