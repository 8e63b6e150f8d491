"""Trains a whole backbone, under a new head."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvrunner.core.phrases import counted
from cvrunner.models.dataset import InputSpec
from cvrunner.models.fit import Recipe
from cvrunner.models.interface import Attribution, Model, Wording

if TYPE_CHECKING:
    import torch

    from cvrunner.config.training import Training


class FineTune(Model):
    name = "finetune"
    form = "images"
    noun = "a new head"
    description = "fine-tuned"
    advice = "Try more `--epochs`, `--frozen`, or another `--learning-rate` (1e-3 suits a small cohort)."
    uses = (*Model.uses, "last_blocks", "activation_checkpointing")

    def build(self, spec: InputSpec, width: int, settings: Any) -> "torch.nn.Module":
        import torch

        from cvrunner.backbones.networks import MeanOverPlanes, build, channels_last, with_head

        assert spec.backbone
        # Only a process's first backbone draws random weights, and the head's must not depend on that.
        with torch.random.fork_rng(devices=[]):
            backbone = build(spec.backbone, spec.weights)
        network = channels_last(with_head(backbone, spec.backbone, width))
        return MeanOverPlanes(network) if spec.planes else network

    def optimiser(self, network: "torch.nn.Module", recipe: Recipe) -> "torch.optim.Optimizer":
        from cvrunner.backbones.last_blocks import freeze_before_last_blocks

        if recipe.last_blocks:
            freeze_before_last_blocks(network, recipe.last_blocks)
        return super().optimiser(network, recipe)

    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        network, *others = super().describe(training, settings, wording)
        if training.last_blocks:
            network = f"Only the last {counted(training.last_blocks, 'block')} and the layers after were fine-tuned."
        return [network, *others]

    def describe_network(self, settings: Any) -> str:
        return "All weights were fine-tuned."

    def explain(self, network: "torch.nn.Module", row: "torch.Tensor") -> Attribution:
        from cvrunner.backbones.activation_map import activation_maps

        return Attribution(np.moveaxis(activation_maps(network, row), 0, -1))
