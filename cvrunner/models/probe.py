"""A penalised regression on standardised features, such as those of a frozen backbone."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load, save

from cvrunner.models.dataset import Vectors
from cvrunner.models.fit import FitJob, FitResult, FittedModel, Recipe
from cvrunner.models.interface import Learner, Wording
from cvrunner.targets.linear import Linear, fit_standardised, standardised
from cvrunner.targets.penalty import AUTO, choose_penalty, describe_regression, inverse

if TYPE_CHECKING:
    from cvrunner.config.training import Training


class Probe(Learner):
    name = "probe"
    form = "vectors"
    noun = "a regression"
    description = "frozen"
    advice = "Try another backbone or other features, or `penalty: auto`, or check the labels."
    uses = ("probe_c", "penalty")
    is_linear = True

    def fit(self, job: FitJob, data: Vectors, gpu: bool) -> Iterator[FitResult]:
        train, target, facts = job.train, job.target, {}
        features = data.values[train.rows]
        if job.recipe.penalty == AUTO:
            values, patients = standardised(features, np.float32)[0], train.patients
            facts["penalty"] = choose_penalty(target, values, train.labels, train.weights, patients)
        linear = fit_standardised(target, features, train.labels, train.weights[None], self.refit_c(job.recipe, facts))
        weights = save(
            {"weight": np.ascontiguousarray(target.squeeze(linear.slopes[0]).T), "bias": linear.intercepts[0]}
        )
        logits = self.predict(job.fitted(weights), data, np.arange(len(data)), gpu)
        yield FitResult(logits, weights, facts=dict(facts))

    def predict(self, fitted: FittedModel, data: Vectors, rows: np.ndarray, gpu: bool) -> np.ndarray:
        stored = load(fitted.weights)
        linear = Linear(np.atleast_2d(stored["weight"]).T[None], stored["bias"][None])
        return linear.logits(data.values)[0, rows].astype(np.float32)

    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        model = f"An L2 {wording.regression} (C {training.stated('probe_c', '= ')})"
        if training.penalty is not None:
            model = describe_regression(wording.regression, training.penalty)
        return [f"{model} was fitted on the standardised features, {wording.weighting}."]

    def refit_c(self, recipe: Recipe, facts: Mapping[str, Any]) -> float:
        penalty = facts["penalty"] if recipe.penalty == AUTO else recipe.penalty
        return recipe.probe_c if penalty is None else inverse(float(penalty))
