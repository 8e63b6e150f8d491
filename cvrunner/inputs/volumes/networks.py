"""Brings a scan's (slices, channels, height, width) values, from 0 to 1, into a 2-D or a 3-D backbone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from cvrunner.backbones.backbone import Backbone


def network_input(scans: Tensor, backbone: Backbone) -> Tensor:
    """Turns (scans, slices, channels, height, width) values into what the backbone's fine-tuned network takes."""
    if backbone.is_volumetric:
        normalised = (scans.transpose(1, 2) - backbone.mean[0]) / backbone.std[0]
        return normalised.contiguous(memory_format=torch.channels_last_3d)
    return as_pictures(scans.flatten(0, 1), backbone).unflatten(0, (-1, scans.shape[1]))


def as_pictures(slices: Tensor, backbone: Backbone) -> Tensor:
    """Returns the normalised pictures of each slice in turn.

    Three channels make a picture. Two get their mean as the third colour, and one is grey.
    """
    parts = [torch.cat([part, *[part.mean(1, keepdim=True)] * (3 - part.shape[1])], 1) for part in slices.split(3, 1)]
    mean, std = (
        torch.tensor(each).to(slices.device, non_blocking=True)[:, None, None] for each in (backbone.mean, backbone.std)
    )
    return ((torch.stack(parts, 1).flatten(0, 1) - mean) / std).contiguous(memory_format=torch.channels_last)


def embedded(network: nn.Module, slices: Tensor, backbone: Backbone) -> Tensor:
    """Returns the features of each slice of one scan, or under a 3-D backbone one row for the whole."""
    if backbone.is_volumetric:
        return network(network_input(slices[None], backbone))
    return network(as_pictures(slices, backbone)).reshape(slices.shape[0], -1)


class TrainedFront(nn.Module):
    """It takes (scans, slices, channels, height, width), for members that are whole networks."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, scans: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        shown = network_input(scans, self.backbone)
        return [network(shown) for network in networks]


class FrozenFront(nn.Module):
    """It takes the same, for members that read the features of all of a scan's slices side by side."""

    def __init__(self, backbone: Backbone, embed: nn.Module) -> None:
        super().__init__()
        self.backbone, self.embed = backbone, embed

    def forward(self, scans: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        if self.backbone.is_volumetric:
            features = self.embed(network_input(scans, self.backbone))
        else:
            features = self.embed(as_pictures(scans.flatten(0, 1), self.backbone)).reshape(scans.shape[0], -1)
        return [network(features) for network in networks]


class SlicesFront(nn.Module):
    """It takes one scan's (slices, channels, height, width), and gives their features to the front of a bag."""

    def __init__(self, backbone: Backbone, embed: nn.Module, of_bag: nn.Module) -> None:
        super().__init__()
        self.backbone, self.embed, self.of_bag = backbone, embed, of_bag

    def forward(self, slices: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        return self.of_bag(embedded(self.embed, slices, self.backbone), networks)
