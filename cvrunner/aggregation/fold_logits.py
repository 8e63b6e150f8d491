"""What one outer fold's members said of each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.thresholds import ThresholdCriterion
from cvrunner.core.model_ids import Design
from cvrunner.targets.interface import Target

Logits = dict[str, np.ndarray]  # each arm's name, to (images, width)


@dataclass(frozen=True)
class FoldLogits:
    design: Design
    target: Target
    index: PatientIndex  # of the whole cohort
    labels: np.ndarray  # one a patient
    groups: np.ndarray
    roles: np.ndarray  # (members, patients): train, validation, test or unused
    logits: list[Logits]  # one a member, of the arms that have images
    rules: Sequence[Aggregator]
    select: bool
    seed: int
    arms: Sequence[str] = ()  # in their order; by default, those of `logits`
    columns: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of the arms that have them; one row a patient
    affine: bool = False
    operating_point: ThresholdCriterion | None = None

    @cached_property
    def arm_set(self) -> ArmSet:
        without_images = [name for name in self.columns if name not in self.logits[0]]
        return ArmSet(self.arms or list(self.logits[0]), list(self.columns), without_images, self.select)

    @cached_property
    def column_models(self) -> dict[str, list[ColumnModel]]:
        """Each member's, fitted on its training patients."""
        return self.column_models_of(np.ones(len(self.labels), bool))

    def column_models_of(self, patients: np.ndarray) -> dict[str, list[ColumnModel]]:
        """The same, on those of them that are in a mask."""
        trains = (self.roles == "train") & patients
        return {
            name: [ColumnModel.fit(table[train], self.labels[train], self.target) for train in trains]
            for name, table in self.columns.items()
        }

    @cached_property
    def member_logits(self) -> list[Logits]:
        """`logits`, and those of the columns."""
        return [
            logits | column_logits(self.column_models, member, self.columns, self.arm_set, self.index)
            for member, logits in enumerate(self.logits)
        ]

    def part(self, patients: np.ndarray, logits: Logits) -> tuple[PatientIndex, Logits]:
        """The images of the patients in a mask."""
        images = patients[self.index.patient]
        renumbered = (np.cumsum(patients) - 1)[self.index.patient[images]]
        index = replace(
            self.index, patient=renumbered, magnification=self.index.magnification[images], patients=int(patients.sum())
        )
        return index, {name: values[images].astype(np.float64) for name, values in logits.items()}

    def out_of_fold(self) -> Logits:
        """Each image's logit from the member that validated on it.

        In a fixed split, the training patients' logits come from its only member, and are in-sample.
        """
        member = (self.roles == "validation").argmax(axis=0)[self.index.patient]
        images, members = np.arange(len(member)), self.member_logits
        return {name: np.stack([logits[name] for logits in members])[member, images] for name in members[0]}

    @property
    def held_out(self) -> np.ndarray:
        return self.roles[0] == "test"

    @property
    def validated(self) -> np.ndarray:
        return (self.roles == "validation").any(axis=0)


def column_logits(
    models: Mapping[str, list[ColumnModel]],
    member: int,
    tables: Mapping[str, pd.DataFrame],
    arm_set: ArmSet,
    index: PatientIndex,
) -> Logits:
    """Each image stands for its patient, so that these pass through a fold as the logits of images do."""
    return {arm_set.logits_key(name): own[member].logits(tables[name])[index.patient] for name, own in models.items()}
