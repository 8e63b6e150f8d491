"""Trains a whole backbone, under a new head."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvrunner.models.dataset import InputSpec
from cvrunner.models.interface import Attribution, Model

if TYPE_CHECKING:
    import torch


class FineTune(Model):
    name = "finetune"
    form = "images"
    noun = "a new head"
    description = "fine-tuned"
    advice = "Try more `--epochs`, `--frozen`, or another `--learning-rate` (1e-3 suits a small cohort)."

    def build(self, spec: InputSpec, width: int, settings: Any) -> "torch.nn.Module":
        import torch

        from cvrunner.backbones.networks import build, with_head

        assert spec.backbone
        # Only a process's first backbone draws random weights, and the head's must not depend on that.
        with torch.random.fork_rng(devices=[]):
            backbone = build(spec.backbone, spec.weights)
        return with_head(backbone, spec.backbone, width).to(memory_format=torch.channels_last)

    def describe_network(self, settings: Any) -> str:
        return "All weights were fine-tuned."

    def explain(self, network: "torch.nn.Module", row: "torch.Tensor") -> Attribution:
        from cvrunner.backbones.activation_map import activation_maps

        return Attribution(np.moveaxis(activation_maps(network, row), 0, -1))
