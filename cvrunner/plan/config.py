"""Every setting of a run, in one model that rejects unknown keys."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cvrunner.aggregation.rules import RULES
from cvrunner.core.design import Design
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest
from cvrunner.sources.scaling import Scale

STUDY_BACKBONES = [
    "swin_small_patch4_window7_224.ms_in1k",
    "resnet50.a1_in1k",
    "efficientnet_b0.ra_in1k",
    "densenet121.ra_in1k",
]

STORED = {"stored": True}  # the validation context of a run's own config

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(
    lambda value: [] if value is None else value if isinstance(value, list | tuple) else [value]
)
AsText = BeforeValidator(lambda value: value if value is None else str(value))
Words = Annotated[list[Annotated[str, AsText]], OneOrMore]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class DeclaredComparison(Settings):
    """Two methods to compare, each written `[BACKBONE/]METHOD`."""

    method: str
    reference: str


class Range(Settings):
    """Exactly one of these; a bare list is a choice."""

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


class Intensity(Settings):
    """How a file's values become 8-bit pixels. Exactly one of these."""

    depth: Literal[8, 10, 12, 14, 16] | None = None
    window: tuple[float, float] | None = None
    percentiles: tuple[float, float] | None = None

    @property
    def scale(self) -> Scale:
        return Scale(**self.model_dump(exclude_none=True))

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return keyed(value, "intensity") if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _is_one_scale(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("intensity needs exactly one of depth, window and percentiles")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("intensity.window is [LOW, HIGH]: the values that become black and white")
        if self.percentiles and not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("intensity.percentiles is [LOW, HIGH], from 0 to 100")
        return self


class Search(Settings):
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
        """The epochs at which trials of this length are scored; ASHA judges them at all but the last."""
        rungs = [self.grace_epochs]
        while rungs[-1] < epochs:
            rungs.append(rungs[-1] * self.reduction_factor)
        return [*rungs[:-1], epochs]

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return keyed(value, "search") if isinstance(value, dict) else value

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
                    Config.model_validate({name: end})
                except ValidationError as error:
                    raise ValueError(f"search.{explain(error.errors()[0])}") from None
        if not self.space:
            raise ValueError("search needs a range for learning_rate, weight_decay, augmentation_strength or probe_c")
        return self


class Config(Settings):
    """docs/configuration.md explains each key."""

    # Cohort
    data: Path | None = None
    out: Path | None = None
    group_by: Annotated[str, AnyCase] = "group"
    sheet: Annotated[str | None, AsText] = None
    encoding: str | None = None
    patients: Path | None = None
    patients_id_column: Annotated[str | None, AsText] = None
    patients_sheet: Annotated[str | None, AsText] = None
    patient_pattern: Annotated[str, StringConstraints(strip_whitespace=False)] | None = None
    unit: Words = []
    positive: Words = []
    negative: Words = []
    exclude: Words = []
    label_separator: Annotated[str, StringConstraints(strip_whitespace=False, min_length=1)] | None = None
    blank_labels: Annotated[Literal["error", "exclude"], AnyCase] = "error"
    image_root: Path | None = None
    image_column: Annotated[str | None, AsText] = None
    patient_column: Annotated[str | None, AsText] = None
    label_column: Annotated[str | None, AsText] = None
    magnification_column: Annotated[str | None, AsText] = None
    group_column: Annotated[str | None, AsText] = None
    duplicates: Annotated[Literal["join", "report"], AnyCase] = "join"
    intensity: Intensity | None = None

    # Splits
    splits: Annotated[list[Path], OneOrMore] = []
    splits_sheet: Annotated[str | None, AsText] = None
    fold_column: Annotated[str | None, AsText] = None
    seed: int = Field(42, ge=0, lt=2**32)
    folds: int = Field(5, ge=2, le=100)
    repeats: int = Field(3, ge=1, le=100)
    inner_folds: int = Field(4, ge=2, le=100)
    train_fraction: float = Field(0.70, gt=0, lt=1)
    validation_fraction: float = Field(0.15, gt=0, lt=1)

    # Backbones
    backbones: Annotated[list[str], OneOrMore] = Field(default_factory=list, max_length=16)
    pretrained: bool = True
    select: Annotated[Literal["listed", "validation"], AnyCase] = "listed"
    frozen: bool = False
    learner: Annotated[str | None, AnyCase] = None
    probe_c: float = Field(0.01, gt=0)

    # Training
    image_size: int = Field(224, ge=32, le=1024)
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], AnyCase] = "auto"
    epochs: int = Field(30, ge=1, le=10_000)
    batch_size: int = Field(32, ge=2, le=4096)
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    schedule: Annotated[Literal["plateau", "cosine"], AnyCase] = "plateau"
    plateau_patience: int = Field(2, ge=0)
    stop_patience: int = Field(5, ge=1)
    min_crop_area: float = Field(0.8, ge=0.05, le=1)
    flip_probability: float = Field(0.5, ge=0, le=1)
    rotation_degrees: float = Field(15, ge=0, le=180)
    colour_jitter: float = Field(0.1, ge=0, le=1)
    augmentation_strength: float = Field(1, ge=0, le=4)
    search: Search | None = None

    # Analysis
    methods: Annotated[list[Annotated[str, AnyCase]], OneOrMore] = Field(
        default_factory=lambda: [rule.name for rule in RULES]
    )
    primary_comparisons: Annotated[list[DeclaredComparison], OneOrMore] = []
    ece_bins: int = Field(5, ge=2, le=100)

    # What the run folder keeps
    keep_weights: Annotated[Literal["first_repeat", "all", "none"], AnyCase] = "first_repeat"
    examples: bool = True
    figures: bool = True
    track: Annotated[list[Annotated[Literal["tensorboard", "mlflow"], AnyCase]], OneOrMore] = []
    mlflow_uri: str | None = Field(None, exclude=True)  # may hold a password, so it is never stored

    # Where it runs
    executor: Annotated[Literal["ray", "inline"], AnyCase] = "ray"
    address: str | None = None
    gpus_per_fit: float | None = Field(None, ge=0, le=1)
    cpus_per_fit: int | None = Field(None, ge=1)
    max_concurrent_fits: int | None = Field(None, ge=1)
    pack_gpus: bool = False
    images_on_gpu: bool = False
    cudnn_benchmark: bool = False
    compile: Annotated[Literal["never", "auto", "always"], AnyCase] = "never"
    cache: Path | None = None
    retries: int = Field(3, ge=0, le=100)
    wait_minutes: float = Field(30, gt=0)

    @field_validator("data", "patients", mode="before")
    @classmethod
    def _only_one(cls, given: Any, info: ValidationInfo) -> Any:
        return only_one(given, str(info.field_name)) if isinstance(given, list | tuple) else given

    @field_validator("data", "out", "cache", "image_root", "patients", "splits")
    @classmethod
    def _expand_home(cls, given: Any) -> Any:
        def expanded(path: Path) -> Path:
            return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own fails on a name such as `~$table.csv`

        return list(map(expanded, given)) if isinstance(given, list) else given and expanded(given)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"there is no encoding '{name}'. Some are utf-8, gbk, shift_jis and cp1251") from None

    @field_validator("patient_pattern")
    @classmethod
    def _valid_pattern(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"patient_pattern is no regular expression: {error}") from None

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, names: list[str], info: ValidationInfo) -> list[str]:
        if info.context == STORED:  # a run opens without its rules
            return names
        known = [rule.name for rule in RULES]
        for name in names:
            if name not in known:
                raise ValueError(f"there is no method '{name}'. {nearest(name, known)}")
        # Every comparison needs `mean` as its reference.
        return [name for name in known if name in {*names, "mean"}]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.train_fraction + self.validation_fraction >= 1:
            raise ValueError("train_fraction and validation_fraction must sum to less than 1, to leave test patients")
        if self.frozen and self.learner not in (None, "probe"):
            raise ValueError(f"`frozen: true` means `learner: probe`, but the learner is {self.learner}")
        if self.executor == "inline" and self.address not in (None, "", "local"):
            raise ValueError("`executor: inline` runs in this process, so it cannot use an address")
        if self.mlflow_uri and "mlflow" not in self.track:
            raise ValueError("mlflow_uri needs `track: mlflow`")
        if self.pack_gpus and self.gpus_per_fit is not None:
            raise ValueError("pack_gpus chooses gpus_per_fit, so set only one of them")
        return self

    def for_design(self, design: Design) -> Self:
        """Fills in the defaults that depend on the command."""
        backbones = self.backbones or (STUDY_BACKBONES[:2] if design == "cv" else STUDY_BACKBONES)
        return self.model_copy(update={"backbones": backbones, "out": self.out or Path("results") / design})

    @property
    def learner_name(self) -> str:
        return self.learner or ("probe" if self.frozen else "finetune")

    @property
    def out_path(self) -> Path:
        assert self.out, "`for_design` fills it in"
        return self.out

    def augmentation(self, strength: float) -> dict[str, float]:
        """The crop, rotation and colour settings, each moved `strength` times as far from doing nothing."""
        return {
            "min_crop_area": round(max(1 - strength * (1 - self.min_crop_area), 0.05), 12),
            "rotation_degrees": min(strength * self.rotation_degrees, 180),
            "colour_jitter": min(strength * self.colour_jitter, 1),
        }


def only_one(paths: list | tuple, key: str) -> Any:
    if len(paths) > 1:
        raise InputError(
            f"--{key} was given {len(paths)} times. Give one table or folder of images as --data, and one table with a "
            "row for each patient as --patients."
        )
    return paths[0] if paths else None


def shown_settings(config: Config) -> dict[str, Any]:
    """Paths and addresses say nothing of the science, and results travel."""
    private = "data", "out", "cache", "image_root", "patients", "splits", "address", "backbones"
    return {key: value for key, value in config.model_dump(mode="json").items() if key not in private}


def keyed(document: dict, name: str) -> dict[str, Any]:
    """With each key in lower case and underscores, however it was typed."""
    values: dict[str, Any] = {}
    for spelling, value in document.items():
        key = str(spelling).lower().replace("-", "_").replace(" ", "_")
        if key in values:
            raise InputError(f"{name} sets '{key}' twice.")
        values[key] = value
    return values


def explain(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        blocks: dict[str, type[Settings]] = {"intensity": Intensity, "primary_comparisons": DeclaredComparison}
        block, *within = problem["loc"]
        model = blocks.get(block, Search if len(within) == 1 else Range) if within else Config
        valid = model.model_fields
        return f"there is no key '{where}'. {nearest(str(problem['loc'][-1]), valid)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if where == "intensity":
        return "intensity is one of {depth: 12}, {window: [LOW, HIGH]} and {percentiles: [1, 99]}"
    return f"{where}: {problem['msg']} (got {str(problem['input'])[:80]!r})"
