import os

import numpy as np
import pandas as pd

from cvrunner.inputs.images.embedded import EmbeddingCache

NETWORK = "0" * 20


def test_features_come_back_by_their_pixels_and_a_damaged_batch_counts_as_missing(tmp_path):
    cache = EmbeddingCache(tmp_path, NETWORK)
    cache.add(["a", "b"], np.array([[1.0], [2.0]]))
    (first,) = tmp_path.rglob("*.safetensors")
    cache.add(["c"], np.array([[3.0]]))
    assert cache.features(pd.Series(["c", "a", "c"])).tolist() == [[3], [1], [3]]
    assert cache.missing("abcd") == {"d"}
    assert EmbeddingCache(tmp_path, "1" * 20).missing("abc") == set("abc")
    first.write_bytes(first.read_bytes()[:-1] + b"\x01")
    assert cache.missing("abc") == {"a", "b"}
    os.truncate(first, 10)
    assert cache.missing("abc") == {"a", "b"}
