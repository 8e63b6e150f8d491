"""Every setting of a run, in one model that rejects unknown keys."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator
from ruamel.yaml import YAML, YAMLError

from cvrunner.aggregation.methods import METHODS
from cvrunner.errors import InputError, bullets, nearest

Design = Literal["cv", "fixed-split"]

STUDY_BACKBONES = [
    "swin_small_patch4_window7_224.ms_in1k",
    "resnet50.a1_in1k",
    "efficientnet_b0.ra_in1k",
    "densenet121.ra_in1k",
]
MAX_CONFIG_BYTES = 1_000_000

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class Comparison(Settings):
    """Two methods to compare, each written `[BACKBONE/]METHOD`."""

    method: str
    reference: str


class Config(Settings):
    """docs/configuration.md explains each key."""

    # Cohort
    data: Path | None = None
    out: Path | None = None
    group_by: Annotated[str, AnyCase] = "group"
    positive: Annotated[str | None, AnyCase] = None

    # Splits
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

    # Analysis
    methods: Annotated[list[Annotated[str, AnyCase]], OneOrMore] = list(METHODS)
    primary_comparisons: Annotated[list[Comparison], OneOrMore] = []
    ece_bins: int = Field(5, ge=2, le=100)

    # What the run folder keeps
    keep_weights: Annotated[Literal["first_repeat", "all", "none"], AnyCase] = "first_repeat"
    examples: bool = True

    # Where it runs
    address: str | None = None
    gpus_per_fit: float | None = Field(None, ge=0, le=1)
    cpus_per_fit: int | None = Field(None, ge=1)
    max_concurrent_fits: int | None = Field(None, ge=1)
    pack_gpus: bool = False
    images_on_gpu: bool = False
    compile: Annotated[Literal["never", "auto", "always"], AnyCase] = "never"
    cache: Path | None = None
    retries: int = Field(3, ge=0, le=100)
    wait_minutes: float = Field(30, gt=0)

    @field_validator("data", "out", "cache")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in METHODS:
                raise ValueError(f"there is no method '{name}'. {nearest(name, METHODS)}")
        # Every comparison needs `mean` as its reference.
        return [name for name in METHODS if name in {*names, "mean"}]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.train_fraction + self.validation_fraction >= 1:
            raise ValueError("train_fraction and validation_fraction must sum to less than 1, to leave test patients")
        if self.pack_gpus and self.gpus_per_fit is not None:
            raise ValueError("pack_gpus chooses gpus_per_fit, so set only one of them")
        return self

    def for_design(self, design: Design) -> Self:
        """Fills in the defaults that depend on the command."""
        backbones = self.backbones or (STUDY_BACKBONES[:2] if design == "cv" else STUDY_BACKBONES)
        return self.model_copy(update={"backbones": backbones, "out": self.out or Path("results") / design})

    @property
    def stops_early(self) -> bool:
        return not self.frozen and self.schedule == "plateau"


def load_config(path: Path | None = None, **overrides: Any) -> Config:
    """The settings in the YAML file at `path`, under the overrides that are not None."""
    values = _read_yaml(path) if path else {}
    values |= {key: value for key, value in overrides.items() if value is not None}
    try:
        return Config(**values)
    except ValidationError as error:
        raise InputError(bullets("The settings are not valid:", map(_explain, error.errors()))) from None


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than a config may be ({MAX_CONFIG_BYTES:,} bytes).")
        with path.open("rb") as file:
            document = YAML(typ="safe", pure=True).load(file)
    except (OSError, YAMLError) as error:
        raise InputError(f"Cannot read the config {path}: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"The config {path} must hold lines of the form 'key: value'.")
    values: dict[str, Any] = {}
    for spelling, value in document.items():
        key = str(spelling).lower().replace("-", "_").replace(" ", "_")
        if key in values:
            raise InputError(f"The config {path} sets '{key}' twice.")
        values[key] = value
    return values


def _explain(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        valid = Config.model_fields if len(problem["loc"]) == 1 else Comparison.model_fields
        return f"there is no key '{where}'. {nearest(str(problem['loc'][-1]), valid)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"{where}: {problem['msg']} (got {str(problem['input'])[:80]!r})"
