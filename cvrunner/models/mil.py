"""Multiple-instance learning: gated attention over each bag of features."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from cvrunner.models.dataset import Dataset, InputSpec
from cvrunner.models.fit import FitJob
from cvrunner.models.interface import Attribution, Model, ModelSettings

if TYPE_CHECKING:
    import torch

    from cvrunner.models.gated_attention import GatedAttention

# So many instances of each training bag give the features' mean and standard deviation.
SCALE_SAMPLE = 64
# Relative to a feature's mean, a smaller standard deviation is rounding.
LEAST_DEVIATION = 1e-6
# An attribution reads so many instances at once.
BLOCK = 1024


class MilSettings(ModelSettings):
    hidden: int = Field(128, ge=1, le=8192)  # units that encode an instance
    attention: int = Field(64, ge=1, le=8192)  # units of the attention, and of its gate
    dropout: float = Field(0.5, ge=0, lt=1)


class Mil(Model):
    name = "mil"
    form = "bags"
    noun = "an attention network"
    description = "pooled by gated attention"
    advice = "Try more `epochs`, another `learning_rate` or other features, or check the labels."
    Settings = MilSettings
    # A fixed schedule scores no whole bag until its end, and leaves the validation patients to the calibration.
    defaults: ClassVar[dict[str, object]] = {"epochs": 30, "batch_size": 8, "learning_rate": 2e-3, "schedule": "cosine"}

    def build(self, spec: InputSpec, width: int, settings: MilSettings) -> "GatedAttention":
        from cvrunner.models.gated_attention import GatedAttention

        return GatedAttention(spec.features, width, **settings.model_dump())

    def initialise(self, network: "GatedAttention", data: Dataset, job: FitJob, device: "torch.device") -> None:
        """Standardises the features by the training bags alone, each of which counts the same."""
        import torch

        one_bag_a_batch = replace(job, recipe=replace(job.recipe, batch_size=1, max_bag_size=SCALE_SAMPLE))
        mean, square = torch.zeros((2, data.spec.features), dtype=torch.float64, device=device)
        for batch in data.batches(job.train.rows, np.random.default_rng([job.seed, 0]), one_bag_a_batch, device):
            instances = batch.inputs[0].double()
            mean += instances.mean(dim=0) / len(job.train.rows)
            square += instances.square().mean(dim=0) / len(job.train.rows)
        deviation = (square - mean**2).clamp(min=0).sqrt()
        network.mean.copy_(mean)
        # Nothing can be learned of a feature that never varies in training, so it is left out.
        network.scale.copy_(torch.where(deviation > LEAST_DEVIATION * mean.abs(), 1 / deviation, 0))

    def describe_network(self, settings: MilSettings) -> str:
        return (
            "A gated attention network (Ilse, Tomczak and Welling 2018) was trained on the standardised vectors, "
            f"with {settings.hidden} hidden units, {settings.attention} attention units and a dropout of "
            f"{settings.dropout:g}."
        )

    def explain(self, network: "GatedAttention", row: "torch.Tensor") -> Attribution:
        attention, logits = (each.numpy() for each in network.attend(row.split(BLOCK)))
        return Attribution(attention[:, None] * logits, attention)
