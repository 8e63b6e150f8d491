"""A user's own network, as `learner` may name it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cvrunner.core.errors import InputError
from cvrunner.core.plugins import installed, load_installed

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

NAME = re.compile(r"[a-z][a-z0-9_]{0,49}")
READS = ("bags", "images")


class Model(ABC):
    """A model says how to build a network. A subclass sets `name` and `reads`, and writes `build`."""

    name: str
    reads: str  # bags or images
    description: str = "a user's network"
    version: int = 1  # raise it after a change that is not in its code, as to a file that it loads
    defaults: Mapping[str, Any] = {}  # training keys, such as `epochs`, for where the config has none

    @abstractmethod
    def build(self, features: int, outputs: int) -> "nn.Module":
        """Returns a new network. Any further arguments of a subclass's method come from `model_arguments`.

        It turns one bag's standardised (instances, features) into (outputs,) logits. Or it turns normalised
        (batch, 3, size, size) images into (batch, outputs) logits, and `features` is 3.
        """

    def loss(
        self, network: "nn.Module", outputs: "Tensor", labels: "Tensor", weights: "Tensor", usual: "Tensor"
    ) -> "Tensor":
        """Returns the mean loss of a batch. `usual` is cvrunner's own, under the (batch, 1) weights."""
        return usual

    def optimiser(
        self, parameters: Iterable["nn.Parameter"], learning_rate: float, weight_decay: float
    ) -> "Optimizer | None":
        """Returns an optimiser, or None for the config's. The schedule scales the rate of each of its groups."""
        return None

    def augment(self, inputs: "Tensor") -> "Tensor":
        """Returns a changed training bag, or batch of images. torch's generator is seeded."""
        return inputs


def is_model(given: Any) -> bool:
    return isinstance(given, Model) or (isinstance(given, type) and issubclass(given, Model))


def checked_model(given: Any) -> Model:
    """Returns a valid model, from an instance or from its class."""
    if not is_model(given):
        raise InputError(f"A model is a subclass of cvrunner.Model, whose `build` returns your network; not {given!r}.")
    try:
        model = given() if isinstance(given, type) else given
    except TypeError as error:
        raise InputError(f"Cannot make the model {given.__name__}: {error}") from None
    if not NAME.fullmatch(str(getattr(model, "name", ""))):
        raise InputError(f"{type(model).__name__} needs a `name` of up to 50 small letters, digits and underscores.")
    if getattr(model, "reads", None) not in READS:
        raise InputError(f"{type(model).__name__} needs `reads`, which is {' or '.join(map(repr, READS))}.")
    return model


def installed_models() -> list[str]:
    return installed("model")


def installed_model(name: str) -> Model:
    return load_installed("model", name, checked_model)
