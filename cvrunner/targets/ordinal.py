"""A target of three or more classes in order, such as grades."""

from collections.abc import Collection
from dataclasses import dataclass

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets.multiclass import Multiclass


@dataclass(frozen=True)
class Ordinal(Multiclass):
    """It is trained as a multiclass target is, and is also scored by how many grades a prediction is off."""

    kind = "ordinal"

    @classmethod
    def order_classes(cls, words: Collection[str]) -> list[str]:
        raise InputError(f"The grades are {quoted(words)}. Give their order with --classes, from the lowest up.")

    @property
    def paired_metrics(self) -> tuple[str, ...]:
        return ("rps", "mae", *super().paired_metrics)
