"""No setting is ignored in silence."""

from pathlib import Path

import pytest

from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from cvrunner.plan.study import prepare

NET, BAGS = {"backbones": ["test_resnet"]}, {"features": "uni"}
MIXED = [{"name": "net", "backbone": "test_resnet"}, {"name": "mil", "features": "uni"}]


@pytest.mark.parametrize(
    ("design", "settings", "warning"),
    [
        ("cv", NET | {"probe_c": 1}, "No arm reads probe_c."),
        ("cv", NET | {"frozen": True, "epochs": 3, "compile": "auto"}, "No arm reads compile, epochs."),
        ("cv", NET | {"schedule": "cosine", "stop_patience": 2}, "No arm reads stop_patience."),
        ("cv", NET | {"learning_rate": 1, "search": {"learning_rate": [1, 2]}}, "No arm reads learning_rate."),
        ("cv", NET | {"cache": "embeddings"}, "No arm reads cache."),
        ("cv", BAGS | {"image_size": 64, "precision": "bf16"}, "No arm reads image_size, precision."),
        ("cv", BAGS | {"frozen": True, "max_bag_size": 9}, "No arm reads max_bag_size."),
        ("cv", BAGS | {"intensity": {"depth": 12}}, "This study ignores intensity, because it reads no images."),
        ("cv", {"arms": [MIXED[1] | {"pooling": "mean"}]}, "The arm mil ignores pooling: its learner is mil."),
        ("cv", {"epochs": 3, "arms": [MIXED[0] | {"epochs": 4}]}, "No arm reads epochs."),
        ("cv", NET | {"top_k": 2}, "This study ignores top_k, because top_k is not among its methods."),
        ("cv", NET | {"select": "validation"}, "This study ignores select, because it has no two arms to choose from."),
        ("cv", NET | {"fold_column": "k"}, "This study ignores fold_column, because it has no `splits`."),
        ("cv", NET | {"methods": ["stack"]}, "These methods give no results with these arms: stack."),
        (
            "cv",
            NET | {"train_fraction": 0.5},
            "This study ignores train_fraction, because they belong to a fixed split.",
        ),
        ("fixed-split", NET | {"repeats": 2}, "This study ignores repeats, because a fixed split has no folds."),
    ],
)
def test_a_setting_that_nothing_reads_is_named(cohort, design, settings, warning):
    assert prepare(design, load_config(data=cohort, **settings)).warnings == [warning]


@pytest.mark.parametrize(
    ("design", "preset"), [("cv", "laptop"), ("cv", "confirmatory"), ("cv", "search"), ("fixed-split", "paper")]
)
def test_every_setting_of_a_preset_is_read(cohort, design, preset):
    assert prepare(design, load_config(Path(preset), data=cohort)).warnings == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (BAGS | {"model_arguments": {"hiden": 512}}, "`learner: mil` has no argument 'hiden'. Did you mean 'hidden'?"),
        (BAGS | {"model_arguments": {"hidden": 0}}, "model_arguments.hidden: Input should be greater"),
        (BAGS | {"frozen": True, "model_arguments": {"hidden": 8}}, "`learner: probe` has no argument 'hidden'"),
        ({"arms": [MIXED[0], MIXED[1] | {"model_arguments": {"drop_rate": 0.1}}]}, "has no argument 'drop_rate'"),
    ],
)
def test_a_model_argument_that_nothing_takes_is_refused(cohort, settings, message):
    with pytest.raises(InputError) as error:
        prepare("cv", load_config(data=cohort, **settings))
    assert message in str(error.value)


def test_shared_model_arguments_go_to_the_arms_that_take_them(cohort):
    net, mil = prepare("cv", load_config(data=cohort, arms=MIXED, model_arguments={"drop_rate": 0.1})).arms
    assert (net.input.choice.arguments, mil.model_settings.hidden) == ({"drop_rate": 0.1}, 128)
