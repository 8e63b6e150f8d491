"""What a way of learning must offer. A network needs only a `Model`, which the one training loop then trains.

Learners import torch inside their methods, so that a run can be opened and described without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from cvrunner.core.phrases import counted
from cvrunner.models.dataset import Dataset, Form, InputSpec
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, FittedModel, Recipe, require_finite
from cvrunner.models.label_scale import BUFFER, keep_label_scale, on_label_scale
from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    import torch

    from cvrunner.config.training import Training

# A row of any size costs a step about this many operations, which matters only to the time left.
OVERHEAD_FLOPS = 5_000_000


class ModelSettings(BaseModel):
    """A learner's own settings are the keys of `model_arguments` that it declares in a subclass of this."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Wording:
    """The methods text of a learner uses these phrases, which come from the study."""

    row: str  # as in "image"
    loss: str  # as in "binary cross-entropy"
    weighting: str  # as in "weighted so that each class counted equally"
    regression: str = "logistic regression"
    validation_score: str = "macro-F1"
    has_classes: bool = True  # whether it learns those of one target


@dataclass(frozen=True)
class Attribution:
    """An attribution shares one row's logits out over its places, which are an image's regions or a bag's instances."""

    logits: np.ndarray  # (places..., width)
    attention: np.ndarray | None = None  # (places...,), which sums to 1
    scored_places: int = 0  # where these are only some of the places, that many shared the logits and the attention


class Learner(ABC):
    """A learner turns the training rows of one form of input into a logit for every row."""

    name: str  # the value of `learner` in a config
    form: ClassVar[Form]
    noun: str  # as in "a regression"
    description: str  # completes "The arms were ...", as in "fine-tuned"
    advice: ClassVar[str] = "Try other settings or other features, or check the labels."  # if it learns nothing
    version: ClassVar[int] = 1  # raise it when a change alters logits
    Settings: type[ModelSettings] = ModelSettings
    uses: ClassVar[tuple[str, ...]] = ()  # the config's training keys that it reads
    defaults: Mapping[str, Any] = {}  # its own, for those that the user did not set
    uses_gpu: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False  # whether all it does is `fit_standardised`, which the jackknife can repeat
    is_whole_network: ClassVar[bool] = False  # whether it reads images without a backbone of ours
    suits_onnx: ClassVar[bool] = False  # whether its network is one graph for input of any size
    code: str = ""  # a hash of a user's code
    modules: frozenset[str] = frozenset()  # that hold such code, and so travel with its tasks

    @abstractmethod
    def fit(self, job: FitJob, data: Any, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        """Yields at the end of each epoch, if it has any, and then the result. `data` is a `Dataset` of its form."""

    def fit_several(self, jobs: Sequence[FitJob], data: Any) -> list[FitResult]:
        """Returns the results of quick fits without epochs. A learner may share their work."""
        return [each for job in jobs for each in self.fit(job, data, False) if isinstance(each, FitResult)]

    @abstractmethod
    def predict(self, fitted: FittedModel, data: Any, rows: np.ndarray, gpu: bool) -> np.ndarray:
        """Returns (rows, width) logits."""

    @abstractmethod
    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        """Returns the sentences of the methods text that say what it fitted."""

    def restore(self, fitted: FittedModel, spec: InputSpec) -> "torch.nn.Module":
        """Returns a finished fit as a network, ready to be evaluated. It needs to only if it `suits_onnx`."""
        raise NotImplementedError

    def attribute(self, fitted: FittedModel, spec: InputSpec, inputs: list["torch.Tensor"]) -> list[Attribution] | None:
        """Returns an attribution for each of these rows, or None if it has no way to make one."""
        return None

    def epochs(self, recipe: Recipe) -> int:
        """Returns the most epochs that it trains, or 0 if it does not train by epochs."""
        return 0

    def stops_early(self, recipe: Recipe) -> bool:
        """Returns whether it needs validation patients."""
        return False

    def refit_c(self, recipe: Recipe, facts: Mapping[str, Any]) -> float:
        """Returns the `c` that a linear learner's fit had, given the facts of its result."""
        raise NotImplementedError

    def size(self, spec: InputSpec, width: int, settings: Any) -> tuple[int, int]:
        """Returns roughly its number of parameters, and the operations of one row's forward pass."""
        return 4096 * width, 0


class Model(Learner):
    """A model says which network to build. The loop in `training.py` trains, checkpoints and scores it."""

    uses_gpu = suits_onnx = True
    uses: ClassVar[tuple[str, ...]] = (
        *("epochs", "batch_size", "learning_rate", "weight_decay"),
        *("schedule", "plateau_patience", "stop_patience", "optimiser", "joint"),
    )

    @abstractmethod
    def build(self, spec: InputSpec, width: int, settings: Any) -> "torch.nn.Module":
        """Returns a new network from a batch of this form to (batch, width) logits. torch's generator is seeded."""

    @abstractmethod
    def describe_network(self, settings: Any) -> str:
        """Returns the sentence of the methods text that says what the network is."""

    def initialise(self, network: Any, data: Dataset, job: FitJob, device: "torch.device") -> None:
        """Sets whatever a new network takes from its training rows before the first step, such as a scale."""

    def optimiser(self, network: "torch.nn.Module", recipe: Recipe) -> "torch.optim.Optimizer":
        """Returns the optimiser of a new network, which is on its device."""
        import torch

        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.optimiser]
        trained = [each for each in network.parameters() if each.requires_grad]
        # Fused Adam also spares fp16's gradient scaler its wait for the device.
        return kind(trained, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)

    def loss(
        self, network: Any, logits: "torch.Tensor", encoded: "torch.Tensor", weights: "torch.Tensor", target: Target
    ) -> "torch.Tensor":
        """Returns one target's loss for the batch that the network has just seen."""
        return target.loss(logits, encoded, weights)

    def explain(self, network: Any, row: "torch.Tensor") -> Attribution | None:
        """Returns the attribution of one image or one bag, or None if this model has no way to make one."""
        return None

    def fit(self, job: FitJob, data: Dataset, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        from cvrunner.models.training import train

        return train(self, data, job, gpu)

    def predict(self, fitted: FittedModel, data: Dataset, rows: np.ndarray, gpu: bool) -> np.ndarray:
        from cvrunner.models.device import accelerated

        with accelerated(gpu, fitted.precision) as accelerator:
            network = accelerator.prepare(self.restore(fitted, data.spec))
            logits = on_label_scale(network, data.predict(network, rows, accelerator.device))
        require_finite(logits, "A logit")
        return fitted.own(logits)

    def restore(self, fitted: FittedModel, spec: InputSpec) -> "torch.nn.Module":
        from safetensors.torch import load

        network, weights = (
            self.build(spec, fitted.outputs or fitted.target.width, fitted.settings),
            load(fitted.weights),
        )
        if BUFFER in weights:
            keep_label_scale(network, weights[BUFFER].tolist())
        network.load_state_dict(weights)
        return network.eval()

    def attribute(self, fitted: FittedModel, spec: InputSpec, inputs: list["torch.Tensor"]) -> list[Attribution] | None:
        network = self.restore(fitted, spec)
        found = [each for row in inputs if (each := self.explain(network, row))]
        scaled = (fitted.own(on_label_scale(network, each.logits, centred=True)) for each in found)
        return [replace(each, logits=logits) for each, logits in zip(found, scaled, strict=True)] or None

    def describe(self, training: "Training", settings: Any, wording: Wording) -> list[str]:
        schedule = f"for {counted(training.epochs, 'epoch')} on a cosine schedule"
        if training.schedule == "plateau":
            schedule = (
                f"for at most {counted(training.epochs, 'epoch')}, halving the rate on a plateau of validation "
                f"{wording.row} {wording.validation_score} (patience {training.plateau_patience}), stopping at "
                f"patience {training.stop_patience} and keeping the best epoch"
            )
        rate, decay = training.stated("learning_rate"), training.stated("weight_decay")
        return [
            self.describe_network(settings),
            f"Training used {self.describe_optimiser(training)} (learning rate {rate}, weight decay {decay}, batch "
            f"{training.batch_size}) {schedule}.",
            self.describe_loss(settings, wording),
        ]

    def describe_optimiser(self, training: "Training") -> str:
        return {"adam": "Adam", "adamw": "AdamW"}[training.optimiser]

    def describe_loss(self, settings: Any, wording: Wording) -> str:
        return f"The loss was {wording.loss}, {wording.weighting}."

    def epochs(self, recipe: Recipe) -> int:
        return recipe.epochs

    def stops_early(self, recipe: Recipe) -> bool:
        return recipe.schedule == "plateau"

    def size(self, spec: InputSpec, width: int, settings: Any) -> tuple[int, int]:
        if spec.backbone:
            return spec.backbone.parameters, spec.backbone.flops
        import torch

        with torch.device("meta"):  # which draws no random numbers and takes no memory
            parameters = sum(each.numel() for each in self.build(spec, width, settings).parameters())
        return parameters, round(2 * parameters * spec.instances) + OVERHEAD_FLOPS
