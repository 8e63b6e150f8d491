"""Multiple-instance learning: the networks that turn a bag of features into logits."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from cvrunner.models.dataset import Dataset, InputSpec
from cvrunner.models.fit import FitJob
from cvrunner.models.interface import Attribution, Model, ModelSettings, Wording
from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    import torch

    from cvrunner.models.networks.bags import BagNetwork

# So many instances of each training bag give the features' mean and standard deviation.
SCALE_SAMPLE = 64
# Relative to a feature's mean, a smaller standard deviation is rounding.
LEAST_DEVIATION = 1e-6


class BagModel(Model):
    """Its network is a `BagNetwork`."""

    form = "bags"
    advice = "Try more `epochs`, another `learning_rate` or other features, or check the labels."
    # A fixed schedule scores no whole bag until its end, and leaves the validation patients to the calibration.
    defaults = {"epochs": 30, "batch_size": 8, "learning_rate": 2e-3, "schedule": "cosine"}

    def initialise(self, network: "BagNetwork", data: Dataset, job: FitJob, device: "torch.device") -> None:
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

    def explain(self, network: "BagNetwork", row: "torch.Tensor") -> Attribution:
        logits, attention = network.attribution(row)
        return Attribution(logits.numpy(), None if attention is None else attention.numpy())


class PoolingSettings(ModelSettings):
    hidden: int = Field(128, ge=1, le=8192)  # units that encode an instance
    dropout: float = Field(0.5, ge=0, lt=1)


class MeanPool(BagModel):
    name = "mean_pool"
    noun = "a mean-pooling network"
    description = "pooled by their mean"
    Settings = PoolingSettings

    def build(self, spec: InputSpec, width: int, settings: PoolingSettings) -> "BagNetwork":
        from cvrunner.models.networks.bags import MeanPooling

        return MeanPooling(spec.features, width, **settings.model_dump())

    def describe_network(self, settings: PoolingSettings) -> str:
        return (
            f"The standardised vectors passed through {settings.hidden} hidden units, and were {self.description} "
            f"under a dropout of {settings.dropout:g}."
        )


class MaxPool(MeanPool):
    name = "max_pool"
    noun = "a max-pooling network"
    description = "pooled by their maximum"

    def build(self, spec: InputSpec, width: int, settings: PoolingSettings) -> "BagNetwork":
        from cvrunner.models.networks.bags import MaxPooling

        return MaxPooling(spec.features, width, **settings.model_dump())


class MilSettings(PoolingSettings):
    attention: int = Field(64, ge=1, le=8192)  # units of the attention, and of its gate


class Mil(BagModel):
    name = "mil"
    noun = "an attention network"
    description = "pooled by gated attention"
    source = "A gated attention network (Ilse, Tomczak and Welling 2018)"
    Settings: type[ModelSettings] = MilSettings

    def build(self, spec: InputSpec, width: int, settings: MilSettings) -> "BagNetwork":
        from cvrunner.models.networks.gated_attention import GatedAttention

        return GatedAttention(spec.features, width, **settings.model_dump())

    def describe_network(self, settings: MilSettings) -> str:
        return (
            f"{self.source} was trained on the standardised vectors, with {settings.hidden} hidden units, "
            f"{settings.attention} attention units and a dropout of {settings.dropout:g}."
        )


class ClamSettings(MilSettings):
    sampled: int = Field(8, ge=1, le=8192)  # instances at each end of a bag's attention
    bag_weight: float = Field(0.7, gt=0, le=1)  # the rest of the loss is the instances'


class ClamModel(Mil):
    name = "clam"
    noun = "a CLAM network"
    description = "pooled by CLAM"
    source = "CLAM with a single attention branch (Lu and others 2021)"
    Settings = ClamSettings

    def build(self, spec: InputSpec, width: int, settings: Any) -> "BagNetwork":
        from cvrunner.models.networks.clam import Clam

        return Clam(spec.features, width, **settings.model_dump())

    def loss(
        self, network: Any, logits: "torch.Tensor", encoded: "torch.Tensor", weights: "torch.Tensor", target: Target
    ) -> "torch.Tensor":
        import torch

        of_bags = target.loss(logits, encoded, weights)
        if not target.predicts_classes or target.width != network.head.out_features:
            return of_bags
        is_class = torch.cat([1 - encoded, encoded], dim=1)[:, -len(target.classes) :]
        of_instances = (weights[:, 0] * network.clustering_loss(is_class)).mean()
        return network.bag_weight * of_bags + (1 - network.bag_weight) * of_instances

    def describe_loss(self, settings: ClamSettings, wording: Wording) -> str:
        added = "CLAM's clustering of instances needs the classes of one target, and was left out."
        if wording.has_classes:
            added = (
                f"It had a weight of {settings.bag_weight:g}, beside a smooth SVM loss on each bag's "
                f"{settings.sampled} most and least attended instances."
            )
        return f"{super().describe_loss(settings, wording)} {added}"


class TransMilSettings(PoolingSettings):
    heads: int = Field(8, ge=1, le=64)
    landmarks: int = Field(256, ge=1, le=4096)
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_share_the_units(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"hidden must be a multiple of heads, which is {self.heads}")
        return self


class TransMilModel(BagModel):
    name = "transmil"
    noun = "a TransMIL network"
    description = "pooled by TransMIL"
    Settings = TransMilSettings
    suits_onnx = False  # a bag's size decides its grid, and which attention it gets
    defaults = BagModel.defaults | {"learning_rate": 5e-4}

    def build(self, spec: InputSpec, width: int, settings: TransMilSettings) -> "BagNetwork":
        from cvrunner.models.networks.transmil import TransMil

        return TransMil(spec.features, width, **settings.model_dump())

    def describe_network(self, settings: TransMilSettings) -> str:
        return (
            f"TransMIL (Shao and others 2021) was trained on the standardised vectors, sorted by their mean, with "
            f"{settings.hidden} hidden units, {settings.heads} heads, {settings.landmarks} landmarks and a dropout of "
            f"{settings.dropout:g}."
        )
