"""A network before it is trained: as a user names it, and as a run stores it."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from cvrunner.core.fingerprint import fingerprint

# Part of every fit's name. Raise it when a change to this package alters logits, so that no stale fit is reused.
TRAINING_VERSION = 1
FIRST_ENCODER = "timm"
POOLINGS = {
    None: "the model's own",
    "class_token": "the class token",
    "mean": "the mean of the patches",
    "both": "the class token and the mean of the patches",
}


@dataclass(frozen=True)
class BackboneOptions:
    """What an arm may say of its network. The config keys explain these; None leaves it to the model."""

    arguments: dict = field(default_factory=dict)
    pooling: str | None = None  # class_token, mean or both
    normalisation: tuple[list[float], list[float]] | None = None  # mean and standard deviation of each colour
    trust_remote_code: bool = False


@dataclass(frozen=True)
class BackboneChoice:
    """What `--backbone` said, checked but not yet downloaded."""

    encoder: str
    name: str  # in the result tables
    model: str  # as the encoder's library calls it
    file: Path | None = None  # of weights, or a snapshot's folder
    options: BackboneOptions = field(default_factory=BackboneOptions)
    image_size: int | None = None  # that its authors prescribe; it stands unless the user gives one
    published: BackboneOptions = field(default_factory=BackboneOptions)  # by its authors; `options` override these
    repository: str | None = None  # of the weights, where `model` names only an architecture
    part: str = ""  # of a file that holds several networks

    @property
    def arguments(self) -> dict:
        return self.published.arguments | self.options.arguments


@dataclass(frozen=True)
class Backbone:
    """Enough to rebuild a network with no model hub. `digest` names its starting weights."""

    architecture: str
    arguments: dict
    image_size: int
    mean: list[float]
    std: list[float]
    parameters: int
    flops: int  # of one image's forward pass
    digest: str
    from_file: bool
    encoder: str = FIRST_ENCODER
    pooling: str | None = None  # a key of POOLINGS
    normalisation_source: str = ""  # follows "from", as in "the model's image processor"
    weights_source: str = ""  # a repository or a file, with the part of it that was taken
    warnings: list[str] = field(default_factory=list)

    @property
    def pooling_in_words(self) -> str:
        return POOLINGS[self.pooling]

    def trusted(self) -> "TrustedBackbone":
        """With the user's leave to run the code that came with the model."""
        return TrustedBackbone(**{each.name: getattr(self, each.name) for each in fields(self)})

    def key(self, precision: str) -> str:
        """A fingerprint of all that decides what it computes."""
        # timm's tag names only the weights. Its name stays out too, as in the keys of stored runs.
        named = self.architecture.split(".")[0] if self.encoder == FIRST_ENCODER else (self.encoder, self.architecture)
        built = named, self.arguments, self.digest, *([self.pooling] if self.pooling else [])
        return fingerprint(TRAINING_VERSION, precision, built, self.image_size, self.mean, self.std)


class TrustedBackbone(Backbone):
    """The leave is a type and not a field, so that it reaches a worker, but no run.json can claim it."""
