from pathlib import Path

import pytest

from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from cvrunner.plan.arms import arms_of

CLEAN = "folds: 4\nlearning_rate: 0.001\nschedule: cosine\nbackbones: [resnet18]\n"


def config_from(tmp_path, content, **overrides):
    path = tmp_path / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path, **overrides)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n"),
        "# A title\nFolds: '4'\nlearning-rate: 1e-3\nschedule: Cosine\nbackbones: resnet18\n",
    ],
)
def test_a_config_as_people_type_it_reads_like_a_clean_one(tmp_path, typed):
    assert config_from(tmp_path, typed) == config_from(tmp_path, CLEAN)


def test_flags_override_the_file(tmp_path):
    config = config_from(tmp_path, CLEAN, folds=3, schedule=None)
    assert (config.folds, config.schedule) == (3, "cosine")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lerning_rate: 1", "no key 'lerning_rate'. Did you mean 'learning_rate'?"),
        ("methods: [hierarchial]", "Did you mean 'hierarchical'?"),
        ("primary_comparisons: [{method: vote, referense: mean}]", "Did you mean 'reference'?"),
        ("folds: 1", "folds: Input should be greater than or equal to 2"),
        ("learning_rate: .nan", "finite"),
        ("folds: 3\nfolds: 4", "duplicate key"),
        ("folds: 3\nFolds: 4", "sets 'folds' twice"),
        ("- folds", "key: value"),
        ("", "key: value"),
        ("train_fraction: 0.9", "leave test patients"),
        ("search: {trials: 4}", "search needs a range"),
        ("search: {lerning_rate: [1]}", "Did you mean 'learning_rate'?"),
        ("search: {learning_rate: {logunifrom: [1, 2]}}", "Did you mean 'loguniform'?"),
        ("search: {weight_decay: {loguniform: [0, 1]}}", r"needs [low, high] above 0"),
        ("search: {learning_rate: [0, 1]}", "search.learning_rate: Input should be greater than 0"),
        ("search: {probe_c: [1, 2]}", "changes nothing with `frozen: false`"),
    ],
)
def test_a_wrong_config_names_its_fault(tmp_path, content, message):
    with pytest.raises(InputError) as error:
        arms_of(config_from(tmp_path, content))
    assert message in str(error.value)


def test_the_manual_explains_every_key():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert [key for key in load_config().model_dump() if f"`{key}`" not in manual] == []


def test_the_default_backbones_are_the_studys():
    for design, expected in (("fixed-split", ["swin", "resn", "effi", "dens"]), ("cv", ["swin", "resn"])):
        assert [name[:4] for name in load_config().for_design(design).backbones] == expected


def test_a_search_may_be_typed_loosely(tmp_path):
    config = config_from(tmp_path, "Search:\n  Learning-Rate: {log-uniform: [1e-5, 1e-3]}\n  weight_decay: [0, 1e-4]")
    assert config.search.space == {"learning_rate": ("loguniform", [1e-5, 1e-3]), "weight_decay": ("choice", [0, 1e-4])}
    assert config.search.rungs(config.epochs) == [2, 6, 18, 30]


def test_strength_scales_each_augmentation():
    assert load_config().augmentation(2) == {"min_crop_area": 0.6, "rotation_degrees": 30, "colour_jitter": 0.2}


def test_the_bundled_configs_load_by_name():
    assert load_config(Path("paper")).duplicates == "report"
    assert load_config(Path("search")).search.trials == 12


def nested(form):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n}: &a{n} {form.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 12)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (nested("[{}]"), "more than 10,000 values"),
        (nested("{{<<: [{}]}}"), "more than 10,000 values"),
        ("positive: &a [*a]", "more than 10,000 values"),
        ("positive: " + "[" * 600 + "]" * 600, "line 1 is nested more than 20 deep"),
        ("seed: 2024-13-45", "seed: Input should be a valid integer"),
        ("seed: !!int x", "Cannot read the config"),
        ("seed: " + "9" * 9000, "Cannot read the config"),
        ("data: [a.csv, b.csv]", "--patients"),
        ("encoding: klingon", "no encoding 'klingon'"),
        ("patient_pattern: '('", "no regular expression"),
        ("intensity: 12", "intensity is one of"),
        ("intensity: {depth: 12, window: [0, 1]}", "exactly one"),
        ("intensity: {window: [400, 40]}", "become black and white"),
        ("intensity: {percentiles: [1, 101]}", "from 0 to 100"),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_past_the_limits_or_with_a_wrong_reading_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        config_from(tmp_path, content)


def test_a_modest_alias_and_a_label_that_looks_like_a_date_are_read(tmp_path):
    config = config_from(tmp_path, "folds: &n 4\nrepeats: *n\npositive: 2024-01-02\nlabel_separator: ' '")
    assert (config.repeats, config.positive, config.label_separator) == (4, ["2024-01-02"], " ")
