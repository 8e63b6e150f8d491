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

    choice: list[float] | None = Field(None, min_length=1, max_length=100)
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None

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
    algorithm: Annotated[Literal["random", "optuna"], AnyCase] = "random"
    trials: int = Field(8, ge=2, le=100)
    grace_epochs: int = Field(2, ge=1)
    reduction_factor: int = Field(3, ge=2)
    learning_rate: Range | None = None
    weight_decay: Range | None = None
    augmentation_strength: Range | None = None
    probe_c: Range | None = None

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
    mean: Colours
    std: Colours


class Training(VolumeSettings):
    """These are the keys that an arm may set for itself. docs/configuration.md explains each."""

    pretrained: bool = True
    frozen: bool = False
    learner: Annotated[str | None, AnyCase] = None
    features: LocalPath | None = None
    model_arguments: dict[str, Any] = {}
    pooling: Annotated[Literal["class_token", "mean", "both"] | None, Spelt] = None
    normalisation: Normalisation | None = None
    trust_remote_code: bool = False
    probe_c: float = Field(0.01, gt=0)
    penalty: Annotated[Annotated[float, Field(ge=0)] | Literal["auto"] | None, AnyCase] = None

    image_size: int = Field(224, ge=32, le=1024)
    framing: Annotated[Literal["auto", "whole", "crop"], AnyCase] = "crop"
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], AnyCase] = "auto"
    runtime: Annotated[Literal["torch", "openvino"], AnyCase] = "torch"
    epochs: int = Field(30, ge=1, le=10_000)
    batch_size: int = Field(32, ge=2, le=4096)
    gradient_accumulation: int = Field(1, ge=1, le=4096)
    activation_checkpointing: bool = False
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    optimiser: Annotated[Literal["adam", "adamw"], AnyCase] = "adam"
    last_blocks: int | None = Field(None, ge=1)
    joint: bool = False
    schedule: Annotated[Literal["plateau", "cosine"], AnyCase] = "plateau"
    plateau_patience: int = Field(2, ge=0)
    stop_patience: int = Field(5, ge=1)
    min_crop_area: float = Field(0.8, ge=0.05, le=1)
    flip_probability: float = Field(EVEN_CHANCE, ge=0, le=1)
    horizontal_flip: Flip = None
    vertical_flip: Flip = None
    rotation_degrees: float = Field(15, ge=0, le=180)
    colour_jitter: float = Field(0.1, ge=0, le=1)
    stain_jitter: float = Field(0, ge=0, le=1)
    augmentation_strength: float = Field(1, ge=0, le=4)
    max_bag_size: int = Field(512, ge=1, le=1_000_000)
    merge_bags: bool = False
    search: Search | None = None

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

    name: Annotated[str, AsText, AfterValidator(_plain_name)]
    backbone: str | None = None
    columns: Words = Field([], max_length=MAX_COLUMNS)
    categorical: Words = []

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
