"""The JSON Schema and the manual's tables of settings, which `make config-reference` writes."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from cvrunner.config.config import BLOCKS, Config
from cvrunner.config.loading import PRESETS, SCHEMA, checked_config
from cvrunner.config.training import Range
from cvrunner.config.yaml_file import parse_yaml, read_yaml
from cvrunner.core.errors import InputError
from cvrunner.core.versions import VERSION
from scripts import config_reference

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft202012Validator(json.loads(SCHEMA.read_text()))


def faults(config):
    return [error.message for error in VALIDATOR.iter_errors(config)]


def test_both_are_current():
    Draft202012Validator.check_schema(VALIDATOR.schema)
    assert SCHEMA.read_text() == config_reference.json_schema(), "run `make config-reference`"
    assert config_reference.MANUAL.read_text() == config_reference.manual(), "run `make config-reference`"


def test_every_key_is_described_and_stands_in_one_table():
    fields = [
        (name, field) for model in (Config, Range, *BLOCKS.values()) for name, field in model.model_fields.items()
    ]
    assert [name for name, field in fields if not field.description] == []
    comments = re.findall("<!-- keys: (.*) -->", config_reference.MANUAL.read_text())
    assert sorted(key for each in comments for key in config_reference.keys_named(each)) == sorted(
        config_reference.KEYS
    )


def test_the_presets_and_the_manuals_examples_fit_the_schema():
    configs = {path.name: read_yaml(path) for path in PRESETS.iterdir()}
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for number, text in enumerate(re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text())):
            configs[f"{page.name} {number}"] = parse_yaml(text.encode())
    # The config of `validate` has its own form.
    studies = {name: config for name, config in configs.items() if "cohorts" not in config}
    assert len(studies) > len(list(PRESETS.iterdir()))
    assert {name: found for name, config in studies.items() if (found := faults(config))} == {}


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{positive: 1, subgroup: sex, sheet: 2021, vertical_flip: true, penalty: auto}", True),
        ("{window: lung, size: 64, spacing: [1, 1, 3], channels: [T1, [0, 80], {sequence: CT, window: bone}]}", True),
        ("{operating_point: [youden, {sensitivity: 0.9, class: a}], columns: age}", True),
        ("search: {learning_rate: [0.1, 0.2], probe_c: {loguniform: [0.1, 1]}}", True),
        ("lerning_rate: 1", False),
        ("folds: 1", False),
        ("learning_rate: 0", False),
        ("vertical_flip: 2", False),
        ("outcome: regression", False),
        ("window: lungs", False),
        ("arms: [{backbone: x}]", False),
        ("arms: [{name: a, folds: 3}]", False),
        ("arms: [{name: a, schedule: linear}]", False),
    ],
)
def test_the_schema_agrees_with_the_program(text, is_valid):
    config = parse_yaml(text.encode())
    assert (not faults(config)) == is_valid
    if is_valid:
        checked_config(config)
    else:
        with pytest.raises(InputError):
            checked_config(config)


def test_the_citation_names_this_version():
    assert YAML(typ="safe").load(ROOT / "CITATION.cff")["version"] == VERSION
