"""A user's own models, as the manual has them."""

import torch
from torch import nn

import cvrunner


class DeepSet(nn.Module):
    def __init__(self, features, outputs, hidden):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(features, hidden), nn.GELU())
        self.head = nn.Linear(2 * hidden, outputs)

    def forward(self, bag):
        hidden = self.encode(bag)
        return self.head(torch.cat([hidden.mean(dim=0), hidden.amax(dim=0)]))


class Deep(cvrunner.Model):
    name, reads = "deep_set", "bags"

    def build(self, features, outputs, hidden=16):
        return DeepSet(features, outputs, hidden)


class Small(cvrunner.Model):
    name, reads, description = "small", "images", "a small convolutional network"

    def build(self, features, outputs):
        layers = nn.Conv2d(features, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs)
        return nn.Sequential(*layers)
