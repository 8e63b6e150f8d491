import re

from cvrunner.plan.config_file import load_config
from tests.studies import invoke


def test_init_writes_a_config_whose_commented_keys_are_valid_too(tmp_path):
    path = tmp_path / "mine.yaml"
    assert [invoke("init", path).exit_code for _ in range(2)] == [0, 2]
    assert load_config(path).frozen
    # `backbones` and `leave_one_out` each exclude another of the keys.
    text = re.sub(r"(?m)^(backbones:|  - |# leave_one_out:).*", "", path.read_text())
    path.write_text(re.sub(r"(?m)^# (?=[a-z_]+:|  -)", "", text))
    uncommented = load_config(path)
    assert (uncommented.positive, len(uncommented.primary_comparisons), len(uncommented.arms)) == (["tumour"], 1, 3)
