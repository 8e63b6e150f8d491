import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.targets.binary import Binary


def test_it_equals_scikit_learns_pipeline_on_new_rows():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=120)
    age = pd.Series(random.normal(60 + 8 * labels, 10)).mask(random.random(120) < 0.2)
    table = pd.DataFrame({"age": age, "site": random.choice(["a", "b", "c"], 120), "same": 0.1})
    table.loc[119, ["site", "same"]] = "never seen", 7
    encoding = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age"]),
        (OneHotEncoder(handle_unknown="ignore"), ["site"]),
        (MissingIndicator(), ["age"]),
    )
    outside = make_pipeline(encoding, LogisticRegression(tol=1e-9)).fit(table[:90], labels[:90])
    ours = ColumnModel.fit(table[:90], labels[:90], Binary()).logits(table[90:])[0]
    np.testing.assert_allclose(ours[:, 0], outside.decision_function(table[90:]), atol=5e-3)


@pytest.mark.parametrize("replicates", [3, 40])
def test_each_replicate_is_a_regression_on_its_rows_with_its_own_medians_and_scales(replicates):
    random = np.random.default_rng(0)
    labels, kept = random.integers(2, size=60), random.random((replicates, 60)) > 0.2
    table = pd.DataFrame(random.normal(60 + 8 * labels[:, None], [10, 100], (60, 2)), columns=["age", "volume"])
    table = table.mask(random.random(table.shape) < 0.2)
    male = random.random(60) < 0.5
    with_sex = table.assign(sex=np.where(male, "male", "female"))
    logits = ColumnModel.fit(with_sex, labels, Binary(), weights=kept.astype(float)).logits(with_sex)
    for rows, ours in zip(kept, logits, strict=True):
        filled = table.fillna(table[rows].median())
        values = np.column_stack([StandardScaler().fit(filled[rows]).transform(filled), male, ~male, table.isna()])
        outside = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(values[rows], labels[rows])
        np.testing.assert_allclose(ours[:, 0], outside.decision_function(values), atol=1e-6)
