"""Describes a backbone, both as a user names it and as a run stores it."""

from dataclasses import dataclass, field
from pathlib import Path

from cvrunner.core.fingerprint import fingerprint
from cvrunner.sources.framing import CROP, Framing

# This is part of every backbone's key. Raise it when a change to this package alters logits, so that no fit is stale.
TRAINING_VERSION = 1
DEFAULT_ENCODER, VOLUMETRIC_ENCODER = "timm", "monai"
POOLINGS = {
    None: "the model's own",
    "class_token": "the class token",
    "mean": "the mean of the patches",
    "both": "the class token and the mean of the patches",
}


@dataclass(frozen=True)
class BackboneOptions:
    """The options that an arm may set for its network, by the config's keys. None leaves the choice to the model."""

    arguments: dict = field(default_factory=dict)
    pooling: str | None = None  # class_token, mean or both
    normalisation: tuple[list[float], list[float]] | None = None  # mean and standard deviation of each colour
    trust_remote_code: bool = False


@dataclass(frozen=True)
class BackboneChoice:
    """The value of `--backbone`, once it is checked and before anything is downloaded."""

    encoder: str
    name: str  # in the result tables
    model: str  # as the encoder's library calls it
    file: Path | None = None  # of weights, or a snapshot's folder
    options: BackboneOptions = field(default_factory=BackboneOptions)
    image_size: int | None = None  # that its authors prescribe; it stands unless the user gives one
    published: BackboneOptions = field(default_factory=BackboneOptions)  # by its authors; `options` override these
    repository: str | None = None  # of the weights, where `model` names only an architecture
    part: str = ""  # of a file that holds several networks
    framing: Framing | None = None  # that its authors prescribe

    @property
    def arguments(self) -> dict:
        return self.published.arguments | self.options.arguments


@dataclass(frozen=True)
class Backbone:
    """All that is needed to rebuild a network without a model hub. `digest` names its starting weights."""

    architecture: str
    arguments: dict
    image_size: int
    mean: list[float]
    std: list[float]
    parameters: int
    flops: int  # of one image's forward pass
    digest: str
    from_file: bool
    encoder: str = DEFAULT_ENCODER
    pooling: str | None = None  # a key of POOLINGS
    normalisation_source: str = ""  # follows "from", as in "the model's image processor"
    weights_source: str = ""  # a repository or a file, with the part of it that was taken
    warnings: list[str] = field(default_factory=list)
    framing: Framing = CROP
    framing_is_published: bool = False  # by the model's authors

    @property
    def pooling_description(self) -> str:
        return POOLINGS[self.pooling]

    @property
    def is_volumetric(self) -> bool:
        """Whether it takes (batch, channels, depth, height, width)."""
        return self.encoder == VOLUMETRIC_ENCODER

    def trusted(self) -> "TrustedBackbone":
        """Returns this backbone under `trust_remote_code`, so that the code that came with the model may run."""
        return TrustedBackbone(**vars(self))

    def key(self, precision: str) -> str:
        """Returns a fingerprint of all that decides what it computes."""
        # timm's tag names only the weights, which the digest covers. The default encoder needs no name.
        named = (
            self.architecture.split(".")[0] if self.encoder == DEFAULT_ENCODER else (self.encoder, self.architecture)
        )
        built = named, self.arguments, self.digest, *([self.pooling] if self.pooling else [])
        framing = [] if self.framing == CROP else [self.framing]
        return fingerprint(TRAINING_VERSION, precision, built, self.image_size, self.mean, self.std, *framing)


class TrustedBackbone(Backbone):
    """A backbone that may run its own code. The permission is a type, so it reaches a worker but no run.json."""
