"""Trains a user's own network as any other."""

import copy
import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError, create_model

from cvrunner.config import users_model
from cvrunner.config.fields import located
from cvrunner.config.training import Training
from cvrunner.core.code_fingerprint import code_fingerprint
from cvrunner.core.errors import InputError
from cvrunner.models.dataset import InputSpec
from cvrunner.models.fit import Recipe
from cvrunner.models.interface import OVERHEAD_FLOPS, Attribution, Model, ModelSettings, Wording
from cvrunner.models.mil import BagModel
from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    import torch


class UsersLearner(Model):
    """Each network is built from a copy of the user's model, so that nothing of one fit can reach another."""

    def __init__(self, model: users_model.Model) -> None:
        if unknown := sorted(set(model.defaults) - {*self.uses}):
            raise InputError(
                f"The model {model.name} has a default for '{unknown[0]}'; they are {', '.join(self.uses)}."
            )
        self._model, (self.code, self.modules) = copy.deepcopy(model), code_fingerprint(model)
        self.name, self.noun, self.description = model.name, model.description, f"trained as {model.name}"
        try:
            own = Training.model_validate(dict(model.defaults))
        except ValidationError as error:
            raise InputError(f"The model {model.name}: defaults.{located(error.errors()[0])}") from None
        self.defaults = {**self.defaults, **own.model_dump(exclude_unset=True)}
        arguments: dict[str, Any] = {
            each.name: (Any, ... if each.default is each.empty else each.default)
            for each in list(inspect.signature(model.build).parameters.values())[2:]
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        self.Settings = create_model("Settings", __base__=ModelSettings, **arguments)

    def _parts(self, features: int, width: int, settings: Any) -> tuple["torch.nn.Module", users_model.Model]:
        """Returns the user's network, which may be one that they hold, and this fit's copy of their model."""
        model = copy.deepcopy(self._model)
        return copy.deepcopy(model.build(features, width, **dict(settings))), model

    def _trial_inputs(self, spec: InputSpec) -> tuple["torch.Tensor", ...]:
        """Returns a batch of two rows."""
        raise NotImplementedError

    def size(self, spec: InputSpec, width: int, settings: Any) -> tuple[int, int]:
        """Tries the network once, so that a fault in it shows before any training."""
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        try:
            with torch.random.fork_rng(devices=[]), FlopCounterMode(display=False) as counter:
                network = self.build(spec, width, settings).eval().requires_grad_(False)
                shape = tuple(network(*self._trial_inputs(spec)).shape[1:])
        except Exception as error:  # it runs the user's code
            raise InputError(f"The model {self.name} does not run: {type(error).__name__}: {error}") from error
        if shape != (width,):
            raise InputError(f"The model {self.name} must give each row logits of shape {(width,)}, but gave {shape}.")
        return sum(each.numel() for each in network.parameters()), counter.get_total_flops() // 2 + OVERHEAD_FLOPS

    def optimiser(self, network: Any, recipe: Recipe) -> "torch.optim.Optimizer":
        own = network.model.optimiser(network.parameters(), recipe.learning_rate, recipe.weight_decay)
        return own or super().optimiser(network, recipe)

    def loss(
        self, network: Any, logits: "torch.Tensor", encoded: "torch.Tensor", weights: "torch.Tensor", target: Target
    ) -> "torch.Tensor":
        return network.model.loss(network.own, logits, encoded, weights, target.loss(logits, encoded, weights))

    def _has_own(self, method: str) -> bool:
        return getattr(type(self._model), method) is not getattr(users_model.Model, method)

    def describe_network(self, settings: Any) -> str:
        given = "".join(f"; {key} = {value}" for key, value in settings)
        augmented = ", with an augmentation of its own" if self._has_own("augment") else ""
        return f"We trained {self.noun} ({self.name}, version {self._model.version}{given}){augmented}."

    def describe_optimiser(self, training: Training) -> str:
        return "the model's own optimiser" if self._has_own("optimiser") else super().describe_optimiser(training)

    def describe_loss(self, settings: Any, wording: Wording) -> str:
        return "The loss was the model's own." if self._has_own("loss") else super().describe_loss(settings, wording)


class UsersBagLearner(UsersLearner, BagModel):
    def build(self, spec: InputSpec, width: int, settings: Any) -> "torch.nn.Module":
        from cvrunner.models.networks.users import UsersBagNetwork

        return UsersBagNetwork(spec.features, *self._parts(spec.features, width, settings))

    def _trial_inputs(self, spec: InputSpec) -> tuple["torch.Tensor", ...]:
        import torch

        instances = max(round(spec.instances), 2)
        return torch.randn(2 * instances, spec.features), torch.eye(2).bool().repeat_interleave(instances, dim=1)


class UsersImageLearner(UsersLearner):
    form = "images"
    is_whole_network = True

    def build(self, spec: InputSpec, width: int, settings: Any) -> "torch.nn.Module":
        from cvrunner.models.networks.users import UsersImageNetwork

        return UsersImageNetwork(*self._parts(3, width, settings))

    def _trial_inputs(self, spec: InputSpec) -> tuple["torch.Tensor", ...]:
        import torch

        assert spec.backbone
        return (torch.randn(2, 3, spec.backbone.image_size, spec.backbone.image_size),)

    def explain(self, network: "torch.nn.Module", row: "torch.Tensor") -> Attribution:
        from cvrunner.backbones.activation_map import activation_maps

        return Attribution(np.moveaxis(activation_maps(network, row), 0, -1))


def as_learner(model: users_model.Model) -> UsersLearner:
    return {"bags": UsersBagLearner, "images": UsersImageLearner}[model.reads](model)
