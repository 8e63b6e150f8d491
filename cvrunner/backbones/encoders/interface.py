"""Defines what a library of networks must offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch

from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.sources.framing import Framing


class Encoder(ABC):
    """The interface to one library of networks, such as timm."""

    name: ClassVar[str]  # stored with each backbone

    @abstractmethod
    def choose(self, text: str) -> BackboneChoice | None:
        """Checks a value of `--backbone`, and downloads nothing. Returns None if it is meant for another encoder."""

    @abstractmethod
    def load(self, choice: BackboneChoice, image_size: int, pretrained: bool) -> "LoadedNetwork":
        """Loads the network on the driver. Unavailable weights raise an error, and are never left random."""

    @abstractmethod
    def build_untrained(self, architecture: str, arguments: dict) -> torch.nn.Module:
        """Returns the network that `load` gave, with any weights and without a model hub."""

    def published_framing(self, choice: BackboneChoice) -> Framing | None:
        """Returns how the model's own files say to frame an image, if they do. It is called after `load`."""
        return None

    def remote_code(self, arguments: dict) -> str | None:
        """Returns the source of any code that rebuilding would run, and that is no part of an installed library."""
        return None

    def with_head(self, network: torch.nn.Module, image_size: int, width: int) -> torch.nn.Module:
        """Returns a network from images to (batch, width) logits."""
        return with_linear_head(network, image_size, width)


@dataclass(frozen=True)
class LoadedNetwork:
    """A network as its library gives it, with the normalisation of its input.

    It takes (batch, 3, size, size), and gives (batch, features), or tokens or a map, which are then pooled.
    Where it pools by itself, a method `forward_features` may give the tokens or the map, for an arm's own `pooling`.
    """

    network: torch.nn.Module
    architecture: str  # with `arguments`, what `build_untrained` needs
    arguments: dict
    mean: list[float]  # of each colour or of grey, from 0 to 1
    std: list[float]
    normalisation_source: str = "the model's library"
    normalisation_is_assumed: bool = False
    weights_source: str = ""


def with_linear_head(network: torch.nn.Module, image_size: int, width: int) -> torch.nn.Module:
    with torch.no_grad():
        features = network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    return torch.nn.Sequential(network, torch.nn.Linear(features, width))
