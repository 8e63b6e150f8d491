import os
import subprocess
import sys

from cvrunner.config.config import Config
from cvrunner.core.phrases import did_you_mean, naturally_sorted, truncated_lines


def test_numbers_go_by_their_value():
    assert naturally_sorted(["400X", "40X", "100X", "40X"]) == ["40X", "100X", "400X"]


def test_names_of_equal_value_have_one_order_under_every_hash_seed():
    script = "from cvrunner.core.phrases import *; print(*naturally_sorted(['S1', 'S2', 'S01', 'S001']))"
    orders = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": str(seed)})
        for seed in range(6)
    }
    assert orders == {b"S001 S01 S1 S2\n"}


def test_a_long_list_of_problems_ends_with_the_number_left_out():
    assert truncated_lines("abc", 3) == ["a", "b", "c"]
    assert truncated_lines("abcde", 3) == ["a", "b", "c", "and 2 more like that"]


def test_only_a_near_word_is_suggested():
    keys = list(Config.model_fields)
    assert [did_you_mean(word, keys) for word in ("loss", "dropout", "momentum")] == ["", "", ""]
    for typed, meant in {"optimizer": "optimiser", "EPOCH": "epochs", "sede": "seed", "batch": "batch_size"}.items():
        assert did_you_mean(typed, keys) == f"Did you mean '{meant}'?"
    assert did_you_mean("cancer", ["benign", "malignant"]) == "Choose from 'benign', 'malignant'."
