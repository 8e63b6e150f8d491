"""What a study predicts. To add a kind of target, write a `Target` and list it in TARGETS."""

from collections.abc import Sequence

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal

TARGETS: list[type[Target]] = [
    Binary,
    Multiclass,
    Ordinal,
]
DEFAULT_KIND = Binary.kind


def target_type(kind: str) -> type[Target]:
    """Returns the type that the config's `outcome` names."""
    known = {each.kind: each for each in TARGETS}
    if kind not in known:
        raise InputError(f"There is no outcome '{kind}'. {did_you_mean(kind, known)}")
    return known[kind]


def make_target(kind: str, classes: Sequence[str]) -> Target:
    """Returns a target of this kind. Two classes always make a binary one, whose positive class is the second."""
    return (Binary if len(classes) == 2 else target_type(kind))(tuple(classes))
