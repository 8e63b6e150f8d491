"""A network before it is trained: as a user names it, and as a run stores it."""

from dataclasses import dataclass, field
from pathlib import Path

from cvrunner.core.fingerprint import fingerprint

# Part of every fit's name. Raise it when a change to this package alters logits, so that no stale fit is reused.
TRAINING_VERSION = 1
FIRST_ENCODER = "timm"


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
    file: Path | None = None
    options: BackboneOptions = field(default_factory=BackboneOptions)
    image_size: int | None = None  # that its authors prescribe; it stands unless the user gives one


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

    def key(self, precision: str) -> str:
        """A fingerprint of all that decides what it computes."""
        # timm's tag names only the weights. Its name stays out too, as in the keys of stored runs.
        named = self.architecture.split(".")[0] if self.encoder == FIRST_ENCODER else (self.encoder, self.architecture)
        built = named, self.arguments, self.digest
        return fingerprint(TRAINING_VERSION, precision, built, self.image_size, self.mean, self.std)
