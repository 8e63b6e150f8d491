"""A logistic regression on the standardised features of a frozen backbone."""

from collections.abc import Iterator

import numpy as np
from safetensors.numpy import load, save

from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import Examples, FitJob, FitResult, Trained
from cvrunner.models.learners.interface import Learner
from cvrunner.models.recipe import Recipe
from cvrunner.targets.interface import MAX_CLASSES, Target
from cvrunner.targets.linear import fit_regression

MOST_FEATURES = 2048


class Probe(Learner[np.ndarray]):
    name = "probe"
    description = "frozen"
    reads = "features"
    uses = searchable = ("probe_c",)

    def fit(self, job: FitJob, items: np.ndarray, start: bytes | None, gpu: bool) -> Iterator[FitResult]:
        yield fit_probe(items, job.train, job.recipe.probe_c, job.target)

    def predict(self, trained: Trained, items: np.ndarray, rows: np.ndarray, gpu: bool) -> np.ndarray:
        return _logits(items, trained.weights)[rows]

    def identity(self, recipe: Recipe, seed: int) -> object:
        # Version 1 is spelt as in the keys of stored runs.
        return recipe.probe_c if self.version == 1 else (self.name, self.version, recipe.probe_c)

    def weight_bytes(self, backbone: Backbone) -> int:
        return 8 * MOST_FEATURES * MAX_CLASSES


def fit_probe(features: np.ndarray, train: Examples, c: float, target: Target) -> FitResult:
    from sklearn.preprocessing import StandardScaler  # a worker that only fine-tunes is spared its import

    seen = features[train.rows].astype(np.float64)
    scaler = StandardScaler(copy=False).fit(seen)
    slopes, intercepts = fit_regression(scaler.transform(seen), train.labels, train.weights, c, target)
    weight = np.ascontiguousarray(slopes.T / scaler.scale_)
    bias = intercepts - [own @ scaler.mean_ for own in weight]
    coefficients = save({"weight": weight[0] if target.is_binary else weight, "bias": bias})
    return FitResult(_logits(features, coefficients), coefficients)


def _logits(features: np.ndarray, coefficients: bytes) -> np.ndarray:
    probe = load(coefficients)
    # A class at a time, which converts no more than a buffer of the features to double precision.
    columns = [np.einsum("ij,j->i", features, own) for own in np.atleast_2d(probe["weight"])]
    return (np.column_stack(columns) + probe["bias"]).astype(np.float32)
