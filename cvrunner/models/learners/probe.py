"""A logistic regression on the standardised features of a frozen backbone."""

from collections.abc import Iterator

import numpy as np
from safetensors.numpy import load, save
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import Examples, FitJob, FitResult, Trained
from cvrunner.models.learners.interface import Learner
from cvrunner.models.recipe import Recipe

MOST_FEATURES = 2048


class Probe(Learner[np.ndarray]):
    name = "probe"
    description = "frozen"
    reads = "features"
    searchable = ("probe_c",)

    def fit(self, job: FitJob, items: np.ndarray, start: bytes | None, gpu: bool) -> Iterator[FitResult]:
        yield fit_probe(items, job.train, job.recipe.probe_c)

    def predict(self, trained: Trained, items: np.ndarray, rows: np.ndarray, gpu: bool) -> np.ndarray:
        return _logits(items, trained.weights)[rows]

    def identity(self, recipe: Recipe, seed: int) -> object:
        # Version 1 is spelt as in the keys of stored runs.
        return recipe.probe_c if self.version == 1 else (self.name, self.version, recipe.probe_c)

    def weight_bytes(self, backbone: Backbone) -> int:
        return 8 * MOST_FEATURES


def fit_probe(features: np.ndarray, train: Examples, c: float) -> FitResult:
    seen = features[train.rows].astype(np.float64)
    scaler = StandardScaler(copy=False).fit(seen)
    probe = LogisticRegression(C=c, max_iter=2000).fit(scaler.transform(seen), train.labels, train.weights)
    weight = probe.coef_[0] / scaler.scale_
    bias = probe.intercept_ - weight @ scaler.mean_
    coefficients = save({"weight": weight, "bias": bias})
    return FitResult(_logits(features, coefficients), coefficients)


def _logits(features: np.ndarray, coefficients: bytes) -> np.ndarray:
    probe = load(coefficients)
    return (np.einsum("ij,j->i", features, probe["weight"])[:, None] + probe["bias"]).astype(np.float32)
