"""A penalised regression on standardised features, such as those of a frozen backbone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load, save

from cvrunner.models.dataset import InputSpec, Vectors
from cvrunner.models.fit import FitJob, FitResult, FittedModel, Recipe
from cvrunner.models.interface import Learner, Wording
from cvrunner.targets.linear import Linear, fit_standardised, standardised
from cvrunner.targets.penalty import AUTO, choose_penalty, describe_regression, inverse

if TYPE_CHECKING:
    import torch

    from cvrunner.config.training import Training


class Probe(Learner):
    name = "probe"
    form = "vectors"
    noun = "a regression"
    description = "frozen"
    advice = "Try another backbone or other features, or `penalty: auto`, or check the labels."
    uses = ("probe_c", "penalty")
    is_linear = suits_onnx = True

    def fit(self, job: FitJob, data: Vectors, gpu: bool) -> Iterator[FitResult]:
        train, target, facts = job.train, job.target, {}
        features = data.values[train.rows]
        if job.recipe.penalty == AUTO:
            values, patients = standardised(features, np.float32)[0], train.patients
            facts["penalty"] = choose_penalty(target, values, train.labels, train.weights, patients)
        linear = fit_standardised(target, features, train.labels, train.weights[None], self.refit_c(job.recipe, facts))
        yield from _results([job], [linear], data, facts)

    def fit_several(self, jobs: Sequence[FitJob], data: Vectors) -> list[FitResult]:
        """Targets of one kind that train on the same rows are standardised once, and solved together."""
        alike, results = defaultdict(list), {}
        for position, job in enumerate(jobs):
            if job.recipe.penalty == AUTO:
                (results[position],) = self.fit(job, data, False)
            else:
                kind = job.target.kind, job.target.width, self.refit_c(job.recipe, {}), job.train.rows.tobytes()
                alike[kind].append(position)
        for (*_, c, _), positions in alike.items():
            own = [jobs[position] for position in positions]
            values, centre, scale = standardised(data.values[own[0].train.rows], np.float64)
            labels, weights = (np.array([getattr(job.train, name) for job in own]) for name in ("labels", "weights"))
            models = [
                each.unstandardised(centre, scale) for each in own[0].target.fit_linear_each(values, labels, weights, c)
            ]
            results |= zip(positions, _results(own, models, data, {}), strict=True)
        return [results[position] for position in range(len(jobs))]

    def predict(self, fitted: FittedModel, data: Vectors, rows: np.ndarray, gpu: bool) -> np.ndarray:
        stored = load(fitted.weights)
        linear = Linear(np.atleast_2d(stored["weight"]).T[None], stored["bias"][None])
        return linear.logits(data.values)[0, rows].astype(np.float32)

    def restore(self, fitted: FittedModel, spec: InputSpec) -> "torch.nn.Module":
        import torch

        stored = {name: torch.tensor(values, dtype=torch.float32) for name, values in load(fitted.weights).items()}
        weight = torch.atleast_2d(stored["weight"])
        network = torch.nn.Linear(weight.shape[1], len(weight))
        network.load_state_dict(stored | {"weight": weight})
        return network.eval()

    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        model = f"An L2 {wording.regression} (C {training.stated('probe_c', '= ')})"
        if training.penalty is not None:
            model = describe_regression(wording.regression, training.penalty)
        return [f"{model} was fitted on the standardised features, {wording.weighting}."]

    def refit_c(self, recipe: Recipe, facts: Mapping[str, Any]) -> float:
        penalty = facts["penalty"] if recipe.penalty == AUTO else recipe.penalty
        return recipe.probe_c if penalty is None else inverse(float(penalty))


def _results(jobs: Sequence[FitJob], models: Sequence[Linear], data: Vectors, facts: dict) -> Iterator[FitResult]:
    together = Linear(*(np.concatenate([getattr(each, name) for each in models]) for name in ("slopes", "intercepts")))
    for job, linear, logits in zip(jobs, models, together.logits(data.values), strict=True):
        stored = {"weight": np.ascontiguousarray(job.target.squeeze(linear.slopes[0]).T), "bias": linear.intercepts[0]}
        yield FitResult(logits.astype(np.float32), save(stored), facts=dict(facts))
