import pytest

from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from tests.studies import invoke

STUDY = """
epochs: 3
Search: {Learning-Rate: [0.1, 0.2], trials: 4}
arms:
  - {name: a, backbone: x, model_arguments: &shared {hidden: 4}}
  - {name: b, backbone: y, model_arguments: *shared}
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    return tmp_path / "study.yaml"


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("gradient_accumulation=4", "gradient_accumulation", 4),
        ("Learning-Rate = 1e-3", "learning_rate", 0.001),
        ("refits=false", "refits", False),
        ("subgroup=[sex, site]", "subgroup", ["sex", "site"]),
        ("where.Cancer Type=[KIRC]", "where", {"Cancer Type": ["KIRC"]}),
        ("labels={a: x=y}", "labels", {"a": "x=y"}),
        (r"patient_pattern='[A-Z]\d+'", "patient_pattern", r"[A-Z]\d+"),
        ("search=null", "search", None),
        ("epochs=7", "epochs", 7),
    ],
)
def test_a_value_is_yaml(study, assignment, key, value):
    assert getattr(load_config(study, [assignment]), key) == value


def test_a_dotted_key_changes_one_value_of_a_block(study):
    config = load_config(study, ["search.learning_rate=[0.3]", "arms.b.model_arguments.hidden=8", "arms.0.epochs=9"])
    assert (config.search.trials, config.search.space) == (4, {"learning_rate": ("choice", [0.3])})
    assert [arm.model_arguments for arm in config.arms] == [{"hidden": 4}, {"hidden": 8}]
    assert [config.of_arm(name).epochs for name in "ab"] == [9, 3]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["epochs"], "takes KEY=VALUE"),
        (["search..trials=3"], "takes KEY=VALUE"),
        (["subgroup=[sex"], "the value is not YAML"),
        (["epocs=3"], "Did you mean 'epochs'"),
        (["epochs=3", "Epochs=4"], "two values"),
        (["epochs.most=3"], "a single value"),
        (["arms.c.epochs=3"], "no entry 'c'. Choose from 'a', 'b'"),
        (["folds=4"], "both by its flag and by --set"),
    ],
)
def test_a_wrong_assignment_names_its_fault(study, assignments, message):
    with pytest.raises(InputError, match=message):
        load_config(study, assignments, folds=3)


@pytest.mark.parametrize("command", [["cv"], ["fixed-split"], ["audit"], ["embed", "--out", "nowhere"]])
def test_every_command_that_reads_a_config_takes_it(command):
    result = invoke(*command, "--set", "top_k=0")
    assert (result.exit_code, "top_k: Input should be greater" in result.stderr) == (2, True), result.output
