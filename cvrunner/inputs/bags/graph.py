"""One bag, as the input of an ONNX graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cvrunner.inputs.bags.dataset import BagDataset
from cvrunner.inputs.bags.store import BagIndex, BagStore
from cvrunner.inputs.interface import GraphInput
from cvrunner.models.dataset import Dataset, Vectors


class WholeBag(nn.Module):
    def forward(self, bag: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        return [self._score(network, bag)[None] for network in networks]

    def _score(self, network: Any, bag: Tensor) -> Tensor:
        if hasattr(network, "forward_blocks"):
            return network.forward_blocks([bag])
        if hasattr(network, "standardised"):
            return network.score(network.standardised(bag))
        return network(bag, torch.ones((1, bag.shape[0]), dtype=torch.bool))[0]


class MeanOfBag(nn.Module):
    def forward(self, bag: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        return [network(bag.mean(dim=0, keepdim=True)) for network in networks]


def one_bag(features: int, is_averaged: bool) -> GraphInput:
    def example(instances: int) -> tuple[np.ndarray, Dataset]:
        bag = np.random.default_rng(instances).standard_normal((instances, features), np.float32)
        store = BagStore(bag.tobytes(), BagIndex(np.array([instances]), features, "float32"))
        return bag, Vectors(bag.mean(axis=0, keepdims=True)) if is_averaged else BagDataset(store)

    description = f"float32 (instances, {features}): the feature vectors of one bag"
    return GraphInput("bag", description, MeanOfBag() if is_averaged else WholeBag(), example)
