"""A logistic regression on standardised features, such as those of a frozen backbone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load, save

from cvrunner.models.dataset import Vectors
from cvrunner.models.fit import FitJob, FitResult, FittedModel, Recipe
from cvrunner.models.interface import Learner, Wording
from cvrunner.targets.linear import Linear, fit_standardised

if TYPE_CHECKING:
    from cvrunner.config.training import Training


class Probe(Learner):
    name = "probe"
    form = "vectors"
    noun = "a regression"
    description = "frozen"
    advice = "Try another backbone or other features, or a larger `probe_c`, or check the labels."
    uses = ("probe_c",)

    def fit(self, job: FitJob, data: Vectors, gpu: bool) -> Iterator[FitResult]:
        train, target = job.train, job.target
        linear = fit_standardised(
            target, data.values[train.rows], train.labels, train.weights[None], job.recipe.probe_c
        )
        weights = save(
            {"weight": np.ascontiguousarray(target.squeeze(linear.slopes[0]).T), "bias": linear.intercepts[0]}
        )
        yield FitResult(self.predict(job.fitted(weights), data, np.arange(len(data)), gpu), weights)

    def predict(self, fitted: FittedModel, data: Vectors, rows: np.ndarray, gpu: bool) -> np.ndarray:
        stored = load(fitted.weights)
        linear = Linear(np.atleast_2d(stored["weight"]).T[None], stored["bias"][None])
        return linear.logits(data.values)[0, rows].astype(np.float32)

    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        c = training.stated("probe_c", "= ")
        return [f"An L2 logistic regression (C {c}) was fitted on the standardised features, {wording.weighting}."]

    def refit_penalty(self, recipe: Recipe) -> float:
        return recipe.probe_c
