"""What a study predicts. To add a kind of target, write a `Target` and list it in TARGETS."""

from collections.abc import Mapping, Sequence
from typing import Any

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.binary import Binary
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal
from cvrunner.targets.survival import Survival

TARGETS: list[type[Target]] = [
    Binary,
    Multiclass,
    Ordinal,
    Survival,
    Continuous,
]
DEFAULT_KIND = Binary.kind


def target_type(kind: str) -> type[Target]:
    """Returns the type that the config's `outcome` names."""
    known = {each.kind: each for each in TARGETS}
    if kind not in known:
        raise InputError(f"There is no outcome '{kind}'. {did_you_mean(kind, known)}")
    return known[kind]


def make_target(kind: str, classes: Sequence[str], settings: Mapping[str, Any] | None = None) -> Target:
    """Returns a target of this kind. Two classes always make a binary one, whose positive class is the second."""
    return target_type(kind).make(classes, settings or {})
