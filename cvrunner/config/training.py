"""The settings of training. The config gives them for every arm, and an arm may give its own."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_serializer, model_validator

from cvrunner.backbones.backbone import BackboneOptions
from cvrunner.cohort.covariates import is_pattern, matching
from cvrunner.config.fields import (
    AnyCase,
    AsText,
    LocalPath,
    NestedSettings,
    OneOrMore,
    Settings,
    Spelt,
    Words,
    located,
)
from cvrunner.config.volumes import VolumeSettings
from cvrunner.core.model_ids import PAIR, SELECTED
from cvrunner.core.versions import require

MAX_COLUMNS = 20_000
EVEN_CHANCE = 0.5
MIN_STARTUP_TRIALS, MAX_STARTUP_TRIALS = 2, 10  # the latter is Optuna's default

Colours = Annotated[list[float], Field(min_length=1, max_length=3), OneOrMore]
# A flip that is on happens half the time. At a probability of 1 it would add no variety.
Flip = Annotated[
    Annotated[float, Field(ge=0, le=1)] | None,
    BeforeValidator(lambda value: EVEN_CHANCE * value if isinstance(value, bool) else value),
]


class Range(Settings):
    """Exactly one of these gives the values to search. A bare list is a choice."""

    choice: list[float] | None = Field(None, min_length=1, max_length=100, description="The values to choose from.")
    uniform: tuple[float, float] | None = Field(None, description="`[LOW, HIGH]`.")
    loguniform: tuple[float, float] | None = Field(None, description="`[LOW, HIGH]`, on a log scale.")

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {re.sub(r"[ _-]", "", str(key).lower()): each for key, each in value.items()}
        return {"choice": value}

    @property
    def given(self) -> list[tuple[str, list[float]]]:
        return [(kind, list(values)) for kind, values in self if values]


class Search(NestedSettings):
    algorithm: Annotated[Literal["random", "optuna"], AnyCase] = Field(
        "random",
        description="`optuna` follows the earlier trials' scores. It needs `pip install '.[optuna]'`, and 4 trials "
        "or more.",
    )
    trials: int = Field(8, ge=2, le=100, description="2 to 100, for each fold and arm.")
    grace_epochs: int = Field(2, ge=1, description="The epoch at which trials are first judged.")
    reduction_factor: int = Field(3, ge=2, description="3 keeps about the best third, at 2, 6, 18, … epochs.")
    learning_rate: Range | None = Field(None, description="A range for fine-tuning. A bare list is a choice.")
    weight_decay: Range | None = Field(None, description="A range for fine-tuning.")
    augmentation_strength: Range | None = Field(None, description="A range for fine-tuning.")
    probe_c: Range | None = Field(None, description="A range for a probe.")

    @property
    def space(self) -> dict[str, tuple[str, list[float]]]:
        return {name: value.given[0] for name, value in self if isinstance(value, Range)}

    def rungs(self, epochs: int) -> list[int]:
        """Returns the epochs at which trials of this length are scored. ASHA judges them at all but the last."""
        rungs = [self.grace_epochs]
        while rungs[-1] < epochs:
            rungs.append(rungs[-1] * self.reduction_factor)
        return [*rungs[:-1], epochs]

    def batches(self, trials: int) -> list[range]:
        """Divides the trials into those that are drawn at random, and then each batch that Optuna proposes.

        Optuna's own number of start-up trials would leave it nothing to propose in a small search. With batches as
        large as they are many, it learns several times, and trials still run side by side.
        """
        startup = min(max(trials // 2, MIN_STARTUP_TRIALS), MAX_STARTUP_TRIALS)
        if self.algorithm == "random" or trials <= startup:
            return [range(trials)]
        size = math.ceil(math.sqrt(trials - startup))
        return [range(startup), *(range(start, min(start + size, trials)) for start in range(startup, trials, size))]

    @model_serializer(mode="wrap")
    def _without_default_algorithm(self, serialise: Any) -> dict[str, Any]:
        """Leaves the default out, because stored searches are named by these settings without it."""
        return {key: value for key, value in serialise(self).items() if (key, value) != ("algorithm", "random")}

    @model_validator(mode="after")
    def _leaves_trials_to_propose(self) -> Self:
        if self.algorithm == "optuna" and self.trials < (least := 2 * MIN_STARTUP_TRIALS):
            raise ValueError(f"search.algorithm: optuna needs {least} trials or more, because the first are random")
        return self

    @model_validator(mode="after")
    def _has_valid_ranges(self) -> Self:
        for name, value in self:
            if isinstance(value, Range) and len(value.given) != 1:
                raise ValueError(f"search.{name} needs exactly one of choice, uniform and loguniform")
        for name, (kind, values) in self.space.items():
            if kind != "choice" and not (values[0] < values[1] and (kind == "uniform" or values[0] > 0)):
                raise ValueError(f"search.{name}: {kind} needs [low, high]{' above 0' if kind == 'loguniform' else ''}")
            for end in (min(values), max(values)):
                try:
                    Training.model_validate({name: end})
                except ValidationError as error:
                    raise ValueError(f"search.{located(error.errors()[0])}") from None
        if not self.space:
            raise ValueError("search needs a range for learning_rate, weight_decay, augmentation_strength or probe_c")
        return self


class Normalisation(NestedSettings):
    mean: Colours = Field(description="The mean of each colour.")
    std: Colours = Field(description="The standard deviation of each colour.")


class Training(VolumeSettings):
    """These are the keys that an arm may set for itself."""

    pretrained: bool = Field(True, description="False starts from random weights.")
    frozen: bool = Field(False, description="True is short for `learner: probe`.")
    learner: Annotated[str | None, AnyCase] = Field(
        None, description="`finetune` (the default), `probe`, a network over bags (`mil` with `features`), or your own."
    )
    features: LocalPath | None = Field(None, description="A folder of feature files.")
    model_arguments: dict[str, Any] = Field({}, description="Arguments of the backbone, or of a network over bags.")
    pooling: Annotated[Literal["class_token", "mean", "both"] | None, Spelt] = Field(
        None, description="`class_token`, `mean` or `both`. Default: the model's own."
    )
    normalisation: Normalisation | None = Field(
        None, description="The input's `mean` and `std`. Default: the model's own."
    )
    trust_remote_code: bool = Field(False, description="True lets a model run the code that it ships.")
    probe_c: float = Field(0.01, gt=0, description="A probe's C. A smaller one is a stronger penalty.")
    penalty: Annotated[Annotated[float, Field(ge=0)] | Literal["auto"] | None, AnyCase] = Field(
        None, description="The L2 penalty of columns and probes, in place of `probe_c`: `auto`, or a number from 0."
    )

    image_size: int = Field(
        224,
        ge=32,
        le=1024,
        description="The side of the input, 32 to 1024. A foundation model may prescribe another default.",
    )
    framing: Annotated[Literal["auto", "whole", "crop"], AnyCase] = Field(
        "crop",
        description="`whole` sees all of an image, and `crop` its centre. `auto` is `whole`, or the model's "
        "published transform.",
    )
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], AnyCase] = Field(
        "auto",
        description="`fp32` (never TF32), `bf16` or `fp16`. Under `auto`, a run that has begun keeps its precision.",
    )
    runtime: Annotated[Literal["torch", "openvino"], AnyCase] = Field(
        "torch", description="`openvino` embeds faster on a CPU."
    )
    epochs: int = Field(30, ge=1, le=10_000, description="The most epochs.")
    batch_size: int = Field(32, ge=2, le=4096, description="The images in a step.")
    gradient_accumulation: int = Field(
        1, ge=1, le=4096, description="The parts in which a batch passes through the network, to save memory."
    )
    activation_checkpointing: bool = Field(False, description="True computes activations again, to save memory.")
    learning_rate: float = Field(1e-4, gt=0, description="The optimiser's rate. 1e-3 suits a few hundred images.")
    weight_decay: float = Field(1e-4, ge=0, description="The optimiser's weight decay.")
    optimiser: Annotated[Literal["adam", "adamw"], AnyCase] = Field(
        "adam", description="`adam`, or `adamw`, which usually takes a `weight_decay` near 0.01."
    )
    last_blocks: int | None = Field(
        None, ge=1, description="Fine-tunes only so many of the backbone's last blocks, and what follows them."
    )
    joint: bool = Field(False, description="True trains one network for all targets.")
    schedule: Annotated[Literal["plateau", "cosine"], AnyCase] = Field(
        "plateau", description="`plateau` stops early, and `cosine` runs all epochs."
    )
    plateau_patience: int = Field(2, ge=0, description="The epochs without gain before the rate is halved.")
    stop_patience: int = Field(5, ge=1, description="The epochs without gain before training stops.")
    min_crop_area: float = Field(0.8, ge=0.05, le=1, description="The least share of an image in a random crop.")
    flip_probability: float = Field(EVEN_CHANCE, ge=0, le=1, description="Sets the probability of both flips.")
    horizontal_flip: Flip = Field(None, description="The probability of a horizontal flip; true is 0.5.")
    vertical_flip: Flip = Field(None, description="The probability of a vertical flip; true is 0.5.")
    rotation_degrees: float = Field(15, ge=0, le=180, description="The largest random rotation.")
    colour_jitter: float = Field(0.1, ge=0, le=1, description="The strength of random changes of colour.")
    stain_jitter: float = Field(
        0, ge=0, le=1, description="For H&E: the random change of each stain's density. 0.05 is light, and 0.2 strong."
    )
    augmentation_strength: float = Field(
        1, ge=0, le=4, description="0 to 4. It multiplies the rotation, both jitters and 1 − `min_crop_area`."
    )
    max_bag_size: int = Field(512, ge=1, le=1_000_000, description="The most instances of a bag in a training step.")
    merge_bags: bool = Field(False, description="True makes one bag of a patient's slides.")
    search: Search | None = Field(None, description="The ranges of a nested search.")

    @model_validator(mode="after")
    def _names_one_learner(self) -> Self:
        if self.frozen and self.learner not in (None, "probe"):
            raise ValueError(f"`frozen: true` means `learner: probe`, but the learner is {self.learner}")
        return self

    def stated(self, key: str, before: str = "") -> str:
        """Returns a setting's value for the methods text, after `before`, unless a search chose it."""
        return "as searched" if self.search and key in self.search.space else f"{before}{getattr(self, key):g}"

    def require_runtime(self) -> None:
        if self.runtime == "openvino":
            require("openvino", "openvino", "`runtime: openvino`")

    def precision_under(self, run_precision: str) -> str:
        return run_precision if self.precision == "auto" else self.precision

    @property
    def flips(self) -> tuple[float, float]:
        """These are the probabilities of a horizontal and of a vertical flip."""
        horizontal, vertical = (
            self.flip_probability if each is None else each for each in (self.horizontal_flip, self.vertical_flip)
        )
        return horizontal, vertical

    @property
    def backbone_options(self) -> BackboneOptions:
        normalisation = (self.normalisation.mean, self.normalisation.std) if self.normalisation else None
        return BackboneOptions(self.model_arguments, self.pooling, normalisation, self.trust_remote_code)

    def augmentation(self, strength: float) -> dict[str, float]:
        """Returns the crop, rotation and colour settings, each moved `strength` times as far from doing nothing."""
        return {
            "min_crop_area": round(max(1 - strength * (1 - self.min_crop_area), 0.05), 12),
            "rotation_degrees": min(strength * self.rotation_degrees, 180),
            "colour_jitter": min(strength * self.colour_jitter, 1),
        } | ({"stain_jitter": min(strength * self.stain_jitter, 1)} if self.stain_jitter else {})


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"[^/:\x00-\x1f]{1,100}", name):
        raise ValueError(f"an arm's name has 1 to 100 characters, and neither / nor : (got {name[:80]!r})")
    if name in (PAIR, *SELECTED):
        raise ValueError(f"the tables use the name '{name}' for themselves; give the arm another")
    return name


class ArmSettings(NestedSettings, Training):
    """This is one entry of `arms`. Only the keys that it sets count; the others are the config's."""

    name: Annotated[str, AsText, AfterValidator(_plain_name)] = Field(description="The arm's name in the results.")
    backbone: str | None = Field(None, description="The arm's model.")
    columns: Words = Field(
        [], max_length=MAX_COLUMNS, description="Columns, or patterns such as `original_*`, to predict from."
    )
    categorical: Words = Field([], description="Those of `columns` whose numbers are codes.")

    @property
    def overrides(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in Training.model_fields if key in self.model_fields_set}

    @model_serializer(mode="wrap")
    def _only_what_is_set(self, serialise: Any) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if key in self.model_fields_set}

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if self.backbone and self.features:
            raise ValueError(f"the arm {self.name} has both a backbone and features; give it one")
        strays = {name.lower() for name in self.categorical} - {name.lower() for name in self.columns}
        for pattern in filter(is_pattern, self.columns):
            strays -= set(matching(pattern.lower(), strays))
        if strays:
            raise ValueError(f"the arm {self.name} calls {min(strays)} categorical, but lacks it among its columns")
        return self
