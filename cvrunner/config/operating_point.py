"""An operating point: what a threshold is chosen for, and which patients it sets against the others."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, model_serializer, model_validator

from cvrunner.cohort.labels import normalise_label
from cvrunner.config.fields import AsText, NestedSettings, OneOrMore, keyed
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target, ThresholdCriterion
from cvrunner.targets.metrics import Dichotomy
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal

MAX_POINTS = 20
AIMS = {"sensitivity", "specificity", "youden", "threshold"}
FORM = "such as sensitivity=0.9, specificity=0.9, youden, threshold=0.3 or sensitivity=0.9,grade=2"


class OperatingPoint(NestedSettings):
    """Exactly one of the first four says how each fold chooses its threshold.

    Of more than two classes, the positive patients are those of `grade` or above, or those of one `class`.
    """

    sensitivity: float | None = Field(None, gt=0, le=1, description="The sensitivity to aim for.")
    specificity: float | None = Field(None, gt=0, le=1, description="The specificity to aim for.")
    youden: Literal[True] | None = Field(None, description="True aims for the greatest sum of the two.")
    threshold: float | None = Field(None, gt=0, lt=1, description="A fixed threshold.")
    grade: Annotated[str | None, AsText] = Field(None, description="The lowest grade that counts as positive.")
    of_class: Annotated[str | None, AsText] = Field(
        None, alias="class", description="The class that counts as positive."
    )

    @property
    def criterion(self) -> ThresholdCriterion:
        (kind,) = (aim for aim in AIMS if getattr(self, aim) is not None)
        return kind, float(getattr(self, kind))

    @property
    def name(self) -> str:
        """This is its aim as a flag spells it, and as operating_points.csv has it."""
        kind, value = self.criterion
        return kind if kind == "youden" else f"{kind}={value:g}"

    @property
    def kind_of_target(self) -> type[Target]:
        return Ordinal if self.grade else Multiclass if self.of_class else Binary

    def suits(self, target: Target) -> bool:
        """Returns whether the target is of its kind, and has any class that it names."""
        try:
            return bool(self.dichotomy(target))
        except InputError:
            return False

    def dichotomy(self, target: Target) -> Dichotomy:
        """Returns the classes that count as positive, and refuses a target that the point does not suit."""
        if not isinstance(target, self.kind_of_target):
            raise InputError(self._why_unsuited(target))
        if not (named := self.grade or self.of_class):
            return target.one_vs_rest[0]
        classes, key = list(map(normalise_label, target.classes)), "grade" if self.grade else "class"
        if normalise_label(named) not in classes:
            raise InputError(f"`operating_point`: there is no {key} '{named}'. {did_you_mean(named, target.classes)}")
        label = classes.index(normalise_label(named))
        if self.grade and not label:
            raise InputError(f"`operating_point`: every patient has the grade '{named}' or above. Name a higher one.")
        return target.classification.cuts[label - 1] if self.grade else target.one_vs_rest[label]

    def _why_unsuited(self, target: Target) -> str:
        if not target.predicts_classes:
            return (
                f"`operating_point` is for two classes, or for one cut between more, and this outcome is {target.kind}."
            )
        if "operating_point" in target.analysis_keys:
            return "This outcome has two classes, so `operating_point` takes neither `grade` nor `class`."
        key, last = "grade" if target.is_ordered else "class", target.classes[-1]
        return (
            f"`operating_point` is for two classes, and this outcome has {len(target.classes)}. Say which {key} "
            f"counts as positive{', with those above it' * target.is_ordered}, as in {self.name},{key}={last}."
        )

    @model_validator(mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        """Reads a point as a flag gives it, as in `youden` or `sensitivity=90%,grade=2`."""
        if not isinstance(value, str):
            return value
        parts: dict[str, Any] = {}
        # A comma that no key follows is a decimal comma, or part of a class's name.
        for part in re.split(r"(?i)[,;]\s*(?=\w+\s*[=:]|youden\b)", value.strip().strip("{}")):
            key, *given = (each.strip() for each in re.split("[=:]", part, maxsplit=1))
            if key in parts or not (given or key.lower() == "youden"):
                raise ValueError(f"'{value}' is no operating point. Give one {FORM}")
            parts[key] = _number(key, given[0]) if given else True
        return keyed(parts, "operating_point")

    @model_validator(mode="after")
    def _is_one_target(self) -> Self:
        if sum(getattr(self, aim) is not None for aim in AIMS) != 1:
            raise ValueError("operating_point needs exactly one of sensitivity, specificity, youden and threshold")
        if self.grade and self.of_class:
            raise ValueError("operating_point takes `grade` or `class`, and not both")
        return self

    @model_serializer
    def _as_stored(self) -> dict[str, Any]:
        aims = {aim: getattr(self, aim) for aim in type(self).model_fields if aim in AIMS}
        return aims | {key: name for key, name in (("grade", self.grade), ("class", self.of_class)) if name}


def _number(key: str, text: str) -> Any:
    """Returns an aim's value as a number, if it is one. It may have a decimal comma, or be in per cent."""
    if key.lower() not in AIMS or not (found := re.fullmatch(r"(\d*[.,]?\d+)\s*(%?)", text)):
        return text
    return round(float(found[1].replace(",", ".")) / (100 if found[2] else 1), 12)


def _alone_or_listed(points: list[OperatingPoint]) -> Any:
    """A single point is stored as it was before there could be several."""
    stored = [point.model_dump() for point in points]
    return stored if len(stored) > 1 else next(iter(stored), None)


OperatingPoints = Annotated[
    list[OperatingPoint], Field(max_length=MAX_POINTS), OneOrMore, PlainSerializer(_alone_or_listed)
]
