import re

import pytest

from cvrunner.config.loading import load_config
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
